"""Cut a text table into cells, whatever separates them."""

import csv
import io
import re
from collections import Counter
from typing import Any

from capswitch.data.readers.tables import RestOfLine, Rows, filled_count, is_address, names_an_image
from capswitch.data.readers.text_files import LINE_END

_SEPARATORS = "\t|;,"
_SAMPLE_LINES = 300
_KEY = re.compile(r"[\w./\\#:'=\"-]+")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\t;,]*(?=[\r\n])')


def delimited_rows(text: str, separator: str | None = None) -> tuple[Rows, RestOfLine]:
    """Return the cells by line number, and a function that gives a line from a column on.

    Every cell is text: 'NA' and '007' stay so.
    """
    if hint := _EXCEL_HINT.match(text):
        separator = separator or hint[1]
        text = text[hint.end() :]
    lines = LINE_END.split(text)
    if not separator:
        separator = _guess_separator([line for line in lines if line.strip()][:_SAMPLE_LINES])

    def rest_of(number: int, column: int) -> str:
        return lines[number - 1].split(separator, column)[-1].strip(f" {separator}")

    if separator == " ":
        words = (line.split(maxsplit=1) for line in lines)
        return list(enumerate(words, start=1)), rest_of
    return _quoted_rows(lines, separator) or _line_by_line(lines, separator), rest_of


def _guess_separator(lines: list[str]) -> str:
    """Return the separator that most often cuts off an image's name or id, in one column."""
    scores = {separator: _keys_cut_off(lines, separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    first_words = (words[0] for words in map(str.split, lines) if len(words) > 1)
    space_score = sum(
        _is_key(word) and (names_an_image(word) or not word.isalpha()) for word in first_words
    )
    return " " if space_score > 2 * scores[best] else best


def _keys_cut_off(lines: list[str], separator: str) -> int:
    """Return the most names or ids of images that this separator puts into one column."""
    keys_by_column: Counter[int] = Counter()
    for _, cells in _line_by_line(lines, separator):
        cells = [cell.strip() for cell in cells]
        if filled_count(cells) > 1:
            keys_by_column.update(column for column, cell in enumerate(cells) if _is_key(cell))
    return max(keys_by_column.values(), default=0)


def _is_key(cell: str) -> bool:
    """Return whether a cell could be an image's name, address or id."""
    is_name = (names_an_image(cell) or is_address(cell)) and not re.search("[\t|;]", cell)
    return is_name or bool(_KEY.fullmatch(cell))


def _csv_reader(text: str, separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)


def _quoted_rows(lines: list[str], separator: str) -> Rows:
    """Return rows whose quoted cells may hold line breaks, or none if the quotes are not CSV's."""
    reader = _csv_reader("\n".join(lines), separator)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
    except csv.Error:
        return []
    # A caption that opens a quote and leaves it open would swallow the rows below it.
    for _, cells in rows:
        for cell in cells:
            if "\n" in cell and _holds_rows(cell, separator):
                return []
    return rows


def _holds_rows(cell: str, separator: str) -> bool:
    """Return whether a later line of a cell starts or ends with an image's name or id."""
    for line in cell.split("\n")[1:]:
        if separator in line:
            parts = line.split(separator)
            if any(names_an_image(end.strip()) or end.isdigit() for end in (parts[0], parts[-1])):
                return True
    return False


def _line_by_line(lines: list[str], separator: str) -> Rows:
    """Return a row for each line. A line with faulty quotes is cut at every separator."""
    rows: Rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows.append((number, next(_csv_reader(line, separator), [])))
        except csv.Error:
            rows.append((number, line.split(separator)))
    return rows
