"""The cells of an Excel workbook, as text."""

import re
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.data.limits import check_expansion
from capswitch.data.readers.tables import Rows

SUFFIXES = (".xlsx", ".xlsm")
_LAST_ROW = 1 << 20
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_sheets(path: Path) -> dict[str, Rows]:
    """Return each sheet's filled rows, by its title. An error cell is its text, such as #N/A."""
    import openpyxl  # slow to import, and most tables are text

    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            check_expansion(archive, path)
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                return {sheet.title: _rows(sheet, archive) for sheet in book.worksheets}
    except (CapswitchError, PermissionError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise CapswitchError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV."
        ) from None


def _rows(sheet: Any, archive: zipfile.ZipFile) -> Rows:
    """Return a sheet's filled rows. A cell that is merged over several stands in each."""
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # some programs state a wrong size
    rows = {}
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = [_text(value) for value in values]
        if any(cells):
            rows[number] = cells
    # openpyxl gives merged ranges only if it builds every cell, which can take gigabytes.
    for merged in _MERGED_RANGE.findall(archive.read(sheet._worksheet_path)):
        column, top, _, bottom = range_boundaries(merged.decode())
        value = rows.get(top, [])[column - 1 : column]
        for number in range(top + 1, min(bottom, _LAST_ROW) + 1):
            if value and number in rows:
                rows[number] += [""] * (column - len(rows[number]))
                rows[number][column - 1] = value[0]
    return list(rows.items())


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)
