"""Cut a text table into cells, whatever separates them."""

import csv
import io
import re
from collections import Counter
from typing import Any

from capswitch.data.readers.tables import RestOfLine, Rows, is_address, names_an_image
from capswitch.data.readers.text_files import LINE_END

_SEPARATORS = "\t|;,"
_SAMPLE_LINES = 300
_KEY = re.compile(r"[\w./\\#:'=\"-]+")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\t;,]*(?=[\r\n])')


def delimited_rows(text: str, separator: str | None = None) -> tuple[Rows, RestOfLine]:
    """Return the cells by line number. Every cell is text: 'NA' and '007' stay so."""
    if hint := _EXCEL_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    lines = LINE_END.split(text)
    separator = separator or _guess([line for line in lines if line.strip()][:_SAMPLE_LINES])

    def rest_of(number: int, column: int) -> str:
        return lines[number - 1].split(separator, column)[-1].strip(f" {separator}")

    if separator == " ":
        return [(n, line.split(maxsplit=1)) for n, line in enumerate(lines, start=1)], rest_of
    return _quoted_rows(lines, separator) or _line_by_line(lines, separator), rest_of


def _guess(lines: list[str]) -> str:
    """Return the separator that most often cuts off an image's name or id, in one column."""

    def fit(separator: str) -> int:
        hits: Counter[int] = Counter()
        for _, cells in _line_by_line(lines, separator):
            cells = [cell.strip() for cell in cells]
            if sum(map(bool, cells)) > 1:
                hits.update(place for place, cell in enumerate(cells) if _is_key(cell))
        return max(hits.values(), default=0)

    best = max(_SEPARATORS, key=fit)
    firsts = (words[0] for line in lines if len(words := line.split()) > 1)
    spaced = sum(_is_key(word) and (names_an_image(word) or not word.isalpha()) for word in firsts)
    return " " if spaced > 2 * fit(best) else best


def _is_key(cell: str) -> bool:
    is_name = (names_an_image(cell) or is_address(cell)) and not re.search("[\t|;]", cell)
    return is_name or bool(_KEY.fullmatch(cell))


def _reader(text: str, separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)


def _quoted_rows(lines: list[str], separator: str) -> Rows:
    """Return rows whose quoted cells may hold line breaks, or none if the quotes are not CSV's."""
    reader = _reader("\n".join(lines), separator)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
    except csv.Error:
        return []
    # A caption that opens a quote and leaves it open would swallow the rows below it.
    below = (line for _, cells in rows for cell in cells for line in cell.split("\n")[1:])
    cut = (line.split(separator) for line in below if separator in line)
    swallowed = any(names_an_image(n.strip()) or n.isdigit() for c in cut for n in (c[0], c[-1]))
    return [] if swallowed else rows


def _line_by_line(lines: list[str], separator: str) -> Rows:
    rows: Rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows.append((number, next(_reader(line, separator), [])))
        except csv.Error:
            rows.append((number, line.split(separator)))
    return rows
