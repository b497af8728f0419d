"""Files of captions, in any format. Several may hold a split each."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, some, suggest
from capswitch.data.readers import parquet, sheets
from capswitch.data.readers.columns import entries_of
from capswitch.data.readers.delimited import delimited_rows
from capswitch.data.readers.json_records import tables_of
from capswitch.data.readers.listed_splits import image_finder, with_splits
from capswitch.data.readers.reading import Entry, Reading, split_in, split_named
from capswitch.data.readers.split_files import JSON_SUFFIXES, is_split_title, lists_splits
from capswitch.data.readers.split_lists import Cells, json_cells, listed_in
from capswitch.data.readers.tables import Rows, from_rows, names_an_image
from capswitch.data.readers.text_files import json_of, read_text

_OTHER_TABLES = (".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_ID = re.compile(r"\S*\d\S*")


def splits_of_files(files: Sequence[Path]) -> list[str]:
    """Return the split that each file's name gives, or else the nearest folder of its own."""
    if len(files) == 1:
        return [""]
    common = Path(os.path.commonpath(files)).parent
    splits = []
    for path in files:
        names = [path.stem, *reversed(path.relative_to(common).parent.parts)]
        splits.append(next(filter(None, map(split_in, names)), ""))
    return splits


def read_files(files: Sequence[Path], root: Path, reading: Reading) -> list[Entry]:
    """Return the files' entries. One that states no split takes that in its file's name."""
    entries = []
    pictures = parquet.Pictures()
    for path, split in zip(files, splits_of_files(files), strict=True):
        inside = path.parent.is_relative_to(root)
        for entry in read_file(path, reading, pictures):
            entry.split = entry.split or split
            entry.folder = path.parent.relative_to(root).as_posix() if inside else ""
            entries.append(entry)
    return entries


def read_file(
    path: Path, reading: Reading, pictures: parquet.Pictures | None = None
) -> list[Entry]:
    """Return the entries of one file, by the reader that its suffix or content calls for."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_TABLES:
        raise CapswitchError(f"{path} is in a format that we do not read. Save it as CSV or .xlsx.")
    if suffix in _ARCHIVES:
        raise CapswitchError(f"{path} is an archive. Unpack it, and give the folder.")
    if suffix in sheets.SUFFIXES:
        return _workbook_entries(path, reading)
    if suffix in parquet.SUFFIXES:
        reading.format = f"{suffix[1:].title()} records"
        return entries_of((pictures or parquet.Pictures()).table(path), reading)
    text = read_text(path, reading)
    looks_like_json = text[:1000].lstrip().startswith(('{"', '[{"', "{\n", "[\n", "{\r", "[\r"))
    if suffix in JSON_SUFFIXES or looks_like_json:
        return json_entries(json_of(text, path), str(path), reading)
    rows, rest_of = delimited_rows(text, reading.separator)
    reading.format = "a table"
    return entries_of(from_rows(rows, str(path), "line {}", reading, rest_of), reading)


def json_entries(document: Any, file: str, reading: Reading) -> list[Entry]:
    """Return a document's entries, with the split that it lists beside them."""
    tables = tables_of(document, file, reading)
    entries = [entry for table in tables for entry in entries_of(table, reading)]
    if not isinstance(document, dict):
        return entries
    lists = {
        key: value
        for key, value in document.items()
        if (key in ("split", "splits") and isinstance(value, dict))
        or (split_named(key) and isinstance(value, list))
    }
    return _with_inner_lists(entries, {file: ("", json_cells(lists))} if lists else {}, reading)


def _workbook_entries(path: Path, reading: Reading) -> list[Entry]:
    """Return the entries of the one sheet that holds captions, or of a sheet for each split."""
    reading.format = "an Excel table"
    book = sheets.read_sheets(path)
    titles = _caption_sheets(path, book, reading)
    entries = []
    for title in titles:
        table = from_rows(book[title], f"{path}, sheet '{title}'", "row {}", reading)
        table.split = split_in(title) if len(titles) > 1 else ""
        entries += entries_of(table, reading)
    lists = {}
    for title, numbered_rows in book.items():
        if not numbered_rows or title in titles:
            continue
        rows = [cells for _, cells in numbered_rows]
        if split_named(title) or is_split_title(title) or lists_splits(rows):
            lists[f"{path}, sheet '{title}'"] = (split_in(title), rows)
    return entries if split_in(titles[0]) else _with_inner_lists(entries, lists, reading)


def _caption_sheets(path: Path, book: dict[str, Rows], reading: Reading) -> list[str]:
    """Return the titles of the sheets to read. They are chosen first, so no fault hides one."""
    if reading.sheet is not None:
        if reading.sheet not in book:
            hint = suggest(reading.sheet, book)
            raise CapswitchError(f"{path} has no sheet '{reading.sheet}'. {hint}")
        return [reading.sheet]
    filled = [title for title in book if book[title]]
    if not filled:
        raise CapswitchError(f"{path} is empty. Add an image's name and a caption on each row.")
    titles = [title for title in filled if _has_captions(book[title], reading)] or filled
    if all(map(split_in, titles)):
        return [title for title in filled if title in titles or split_named(title)]
    if len(titles) > 1:
        advice = reading.advice("sheet", "one of them")
        raise CapswitchError(
            f"{path} has captions in {some(titles)}. If these are your split, name them train, val "
            f"and test. Otherwise: {advice}"
        )
    return titles


def _has_captions(rows: Rows, reading: Reading) -> bool:
    """Return whether any row has both an image's name or id, and words."""
    for _, cells in rows:
        names = [
            cell
            for cell in cells
            if names_an_image(cell) or _ID.fullmatch(cell) or reading.is_image(cell)
        ]
        texts = [cell for cell in cells if cell not in names and not split_named(cell)]
        if names and any(" " in text.strip() or not text.isascii() for text in texts):
            return True
    return False


def _with_inner_lists(
    entries: list[Entry], lists: dict[str, tuple[str, Cells]], reading: Reading
) -> list[Entry]:
    """Return the entries with the split that other parts of their own file list."""
    if not lists or all(entry.split for entry in entries):
        return entries
    find = image_finder(entries, reading)
    listed = []
    for place, (split, rows) in lists.items():
        try:
            listed += listed_in(rows, split, place, find)
        except CapswitchError as error:
            if reading.needs_splits:
                raise CapswitchError(f"{error} Correct your split there, or remove it.") from None
    return with_splits(entries, listed, list(lists), reading)
