"""Excel workbooks."""

import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, some, suggest
from capswitch.data.limits import check_expansion
from capswitch.data.readers.columns import entries_of
from capswitch.data.readers.reading import Entry, Reading, split_in
from capswitch.data.readers.tables import Rows, from_rows


def read_workbook(path: Path, reading: Reading) -> list[Entry]:
    """The one sheet that holds captions, or a sheet for each split."""
    reading.format = "an Excel table"
    sheets = _sheets(path)
    if reading.sheet is not None:
        if reading.sheet not in sheets:
            hint = suggest(reading.sheet, sheets)
            raise CapswitchError(f"{path} has no sheet '{reading.sheet}'. {hint}")
        sheets = {reading.sheet: sheets[reading.sheet]}
    found, refusals = {}, []
    for title in sorted(sheets, key=lambda title: -len(sheets[title])):
        try:
            table = from_rows(sheets[title], f"{path}, sheet '{title}'", "row {}", reading)
            found[title] = entries_of(table, reading)
        except CapswitchError as error:
            refusals.append(error)
    if not found:
        raise refusals[0] if refusals else CapswitchError(f"{path} has no sheet. Add one.")
    if len(found) == 1:
        return found.popitem()[1]
    if not all(map(split_in, found)):
        advice = reading.advice("sheet", "one of them")
        raise CapswitchError(f"{path} has captions in {some(found)}. {advice}")
    for title, entries in found.items():
        for entry in entries:
            entry.split = entry.split or split_in(title)
    return [entry for title in sheets for entry in found.get(title, ())]


def _sheets(path: Path) -> dict[str, Rows]:
    import openpyxl  # slow to import, and most tables are text

    try:
        with zipfile.ZipFile(path) as archive:
            check_expansion(archive, path)
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state a wrong size
                rows = enumerate(sheet.iter_rows(values_only=True), start=1)
                sheets[sheet.title] = [(n, [_text(cell) for cell in row]) for n, row in rows if row]
            return sheets
    except (CapswitchError, PermissionError):
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise CapswitchError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV."
        ) from None


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)
