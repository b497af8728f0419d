"""The table that every format becomes, from rows of text or from records."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.names import is_image_name
from capswitch.data.readers.captions import is_caption_header, plain
from capswitch.data.readers.cells import is_turn
from capswitch.data.readers.reading import Reading

Rows = list[tuple[int, list[Any]]]  # each with its number in the file
RestOfLine = Callable[[int, int], str]  # a text line's number and a column -> all from there on

# As lower-case letters alone. An earlier one wins.
IMAGE_HEADERS = (
    *("filename", "imagename", "imagefile", "imagepath", "filepath", "image", "file", "path"),
    *("img", "photo", "picture", "imageid", "imgid", "photoid", "cocoid", "id"),
)
SAMPLE_ROWS = 500
_TITLE_ROWS = 30


@dataclass
class Table:
    """A file's header and numbered rows, before any column has a role."""

    file: str
    place: str  # of a row in messages, such as 'line {}'
    header: list[str]  # empty if it has none
    rows: Rows
    width: int
    rest_of: RestOfLine | None = None
    split: str = ""  # that of the key or the sheet which holds it
    # The columns that the format itself fixes. Where it gives ids, its text is kept unstripped.
    image: str | None = None
    id: str | None = None
    captions: str | None = None


def image_name(cell: str) -> str:
    """Return the name without a caption's number, as in 'a.jpg#0', or a spreadsheet's marks."""
    name = re.sub(r"""^="(.*)"$|^'(.*?)'?$""", r"\1\2", cell.strip())
    unnumbered = re.sub(r"(#\w+)*#\d+$", "", name)
    return unnumbered if is_image_name(unnumbered.rstrip(".0123456789")) else name


def is_address(cell: str) -> bool:
    """Return whether a cell is a URL."""
    return bool(re.fullmatch(r"(https?|ftp|s3|gs)://\S+", cell, re.IGNORECASE))


def names_an_image(cell: str) -> bool:
    return is_image_name(image_name(cell))


def from_records(
    records: Iterable[tuple[int, Mapping[str, Any]]], file: str, place: str, **fixed: Any
) -> Table:
    """Return the table of numbered records. A nested record gives columns such as 'doc.id'.

    `fixed` names the columns whose roles the format fixes: image, id and captions.
    """
    numbered = list(records)
    columns = _columns([record for _, record in numbered])
    numbers = (number for number, _ in numbered)
    cells_by_row = map(list, zip(*columns.values(), strict=True))
    rows = list(zip(numbers, cells_by_row, strict=False))
    return Table(file, place, list(columns), rows, len(columns), **fixed)


def _can_flatten(value: Any) -> bool:
    """Return whether a record's keys can become columns. A dialogue must stay together."""
    if not isinstance(value, dict):
        return False
    is_dialogue = is_turn(value) and list in map(type, value.values()) and len(value) == 2
    return not is_dialogue


def _columns(records: Sequence[Mapping[str, Any]], prefix: str = "") -> dict[str, list[Any]]:
    """Return each column's cells by its name, with nested records flattened."""
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        inner_keys = set()
        if all(value is None or _can_flatten(value) for value in values):
            inner_keys = {inner for value in values if value for inner in value}
        # Where every record has other keys, they are data, and no columns.
        if 0 < len(inner_keys) <= SAMPLE_ROWS:
            columns |= _columns([value or {} for value in values], f"{prefix}{key}.")
        else:
            columns[f"{prefix}{key}"] = values
    return columns


def from_rows(
    rows: Rows, file: str, place: str, reading: Reading, rest_of: RestOfLine | None = None
) -> Table:
    """Return the table of rows of text. Its header, if it has one, may stand below a title."""
    rows = [(number, trimmed) for number, cells in rows if (trimmed := _trimmed(cells))]
    start, has_known_header = _body_start(rows, reading)
    chosen_by_number = isinstance(reading.columns.get("caption"), int)
    if start is None:
        start = 0 if chosen_by_number else len(rows)
    row_above = rows[start - 1][1] if start else []
    header = row_above if filled_count(row_above) > 1 else []
    body = [(number, cells) for number, cells in rows[start:] if cells != header]
    if not body:
        raise CapswitchError(
            f"{file} has no rows of an image and a caption. If it should: "
            f"{reading.advice('separator', 'what stands between its cells')} "
            f"{reading.advice('columns.caption', 'a header or a number')}"
        )
    above_header = rows[: max(0, start - 1)]
    if titles := [number for number, cells in above_header if filled_count(cells) > 1]:
        where = place.replace("{}", some(titles))
        reading.warnings.append(f"{file}, {where}: taken for a title, and skipped.")
    usual_width = Counter(len(cells) for _, cells in body[:SAMPLE_ROWS]).most_common(1)[0][0]
    if len(header) > usual_width and not (has_known_header or chosen_by_number):
        if any(len(cells) > usual_width for _, cells in body):
            raise CapswitchError(
                f"{file}, {place.replace('{}', str(rows[start - 1][0]))} could be a title or the "
                f"header. If a title, remove it. {reading.advice('columns.caption', 'a header')}"
            )
        header = []
    return Table(file, place, header, body, len(header) or max(2, usual_width), rest_of)


def _body_start(rows: Rows, reading: Reading) -> tuple[int | None, bool]:
    """Return the index of the first row of data, if any, and whether a known header is above it."""
    for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        if _is_header(cells, reading):
            return index + 1, True
        if _is_data(cells, reading):
            return index, False
    return None, False


def filled_count(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _trimmed(cells: list[str]) -> list[str]:
    """Return the stripped cells, without the empty ones at the end."""
    filled = [place for place, cell in enumerate(cells) if cell.strip()]
    return [cell.strip() for cell in cells[: filled[-1] + 1]] if filled else []


def _is_data(cells: list[str], reading: Reading) -> bool:
    """Return whether a row has an image's name or id, and something beside it."""
    filled = list(filter(None, cells))
    # pandas heads nameless columns 0, 1, 2.
    if len(filled) < 2 or filled == [str(column) for column in range(len(filled))]:
        return False
    first = image_name(cells[0])
    has_sentence = any(" " in cell or not cell.isascii() for cell in cells[1:])
    if first.isdigit() or (has_sentence and re.fullmatch(r"\S*\d\S*", first)):
        return True
    return any(
        names_an_image(cell) or is_address(cell) or reading.is_image(image_name(cell))
        for cell in cells
    )


def _is_header(cells: list[str], reading: Reading) -> bool:
    """Return whether a row has a header that the user chose, or usual ones for both columns."""
    chosen = {name for name in reading.columns.values() if isinstance(name, str)}
    if chosen.intersection(cells):
        return True
    names = [cell for cell in cells if not names_an_image(cell)]
    has_image_header = any(plain(name) in IMAGE_HEADERS for name in names)
    return has_image_header and any(map(is_caption_header, names))
