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
    return bool(re.fullmatch(r"(https?|ftp|s3|gs)://\S+", cell, re.IGNORECASE))


def names_an_image(cell: str) -> bool:
    return is_image_name(image_name(cell))


def from_records(
    records: Iterable[tuple[int, Mapping[str, Any]]], file: str, place: str, **fixed: Any
) -> Table:
    """Return the records' table. A nested record gives columns such as 'doc.question_id'."""
    numbered = list(records)
    columns = _columns([record for _, record in numbered])
    cells = map(list, zip(*columns.values(), strict=True))
    rows = [(number, row) for (number, _), row in zip(numbered, cells, strict=False)]
    return Table(file, place, list(columns), rows, len(columns), **fixed)


def _is_flat(value: Any) -> bool:
    """Return whether a record's keys can become columns. A dialogue must stay together."""
    return isinstance(value, dict) and not (
        is_turn(value) and list in map(type, value.values()) and len(value) == 2
    )


def _columns(records: Sequence[Mapping[str, Any]], prefix: str = "") -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        # Where each record has keys of its own, they are data, and no columns.
        if all(each is None or _is_flat(each) for each in values) and (
            0 < len({inner for each in values if each for inner in each}) <= SAMPLE_ROWS
        ):
            columns |= _columns([each or {} for each in values], f"{prefix}{key}.")
        else:
            columns[f"{prefix}{key}"] = values
    return columns


def from_rows(
    rows: Rows, file: str, place: str, reading: Reading, rest_of: RestOfLine | None = None
) -> Table:
    """Find the header, if there is one, below any title."""
    rows = [(number, kept) for number, cells in rows if (kept := _trimmed(cells))]
    tops = list(enumerate(cells for _, cells in rows[:_TITLE_ROWS]))
    first = next((n for n, cells in tops if _is_data(cells, reading)), None)
    named = [
        n for n, cells in tops[: None if first is None else first + 1] if _is_header(cells, reading)
    ]
    by_number = isinstance(reading.columns.get("caption"), int)
    first = named[0] + 1 if named else first
    if first is None:
        first = 0 if by_number else len(rows)
    above = rows[first - 1][1] if 0 < first <= len(rows) else []
    header = above if sum(map(bool, above)) > 1 else []
    body = [row for row in rows[first:] if row[1] != header]
    if not body:
        raise CapswitchError(
            f"{file} has no rows of an image and a caption. If it should: "
            f"{reading.advice('separator', 'what stands between its cells')} "
            f"{reading.advice('columns.caption', 'a header or a number')}"
        )
    if titles := [n for n, cells in rows[: max(0, first - 1)] if sum(map(bool, cells)) > 1]:
        where = place.replace("{}", some(titles))
        reading.warnings.append(f"{file}, {where}: taken for a title, and skipped.")
    usual = Counter(len(cells) for _, cells in body[:SAMPLE_ROWS]).most_common(1)[0][0]
    if len(header) > usual and not (named or by_number):
        if any(len(cells) > usual for _, cells in body):
            raise CapswitchError(
                f"{file}, {place.replace('{}', str(rows[first - 1][0]))} could be a title or the "
                f"header. If a title, remove it. {reading.advice('columns.caption', 'a header')}"
            )
        header = []
    return Table(file, place, header, body, len(header) or max(2, usual), rest_of)


def _trimmed(cells: list[str]) -> list[str]:
    filled = [place for place, cell in enumerate(cells) if cell.strip()]
    return [cell.strip() for cell in cells[: filled[-1] + 1]] if filled else []


def _is_data(cells: list[str], reading: Reading) -> bool:
    filled = list(filter(None, cells))
    # pandas heads nameless columns 0, 1, 2.
    if len(filled) < 2 or filled == [str(n) for n in range(len(filled))]:
        return False
    key = image_name(cells[0])
    has_sentence = any(" " in cell or not cell.isascii() for cell in cells[1:])
    return bool(
        key.isdigit()
        or (has_sentence and re.fullmatch(r"\S*\d\S*", key))
        or any(names_an_image(n) or is_address(n) or reading.is_image(image_name(n)) for n in cells)
    )


def _is_header(cells: list[str], reading: Reading) -> bool:
    given = {name for name in reading.columns.values() if isinstance(name, str)}
    names = [cell for cell in cells if not names_an_image(cell)]
    known = any(plain(n) in IMAGE_HEADERS for n in names) and any(map(is_caption_header, names))
    return known or bool(given.intersection(cells))
