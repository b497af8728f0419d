"""Read a split that is given apart from the captions: a list for each, or one table of all."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.corpus import SPLITS
from capswitch.data.readers import parquet, sheets, split_files
from capswitch.data.readers.delimited import delimited_rows
from capswitch.data.readers.listed_splits import Listed, image_finder, with_splits
from capswitch.data.readers.reading import Entry, Reading, split_in, split_named, words_of
from capswitch.data.readers.split_column import flagged_split, is_split_header
from capswitch.data.readers.tables import image_name, names_an_image
from capswitch.data.readers.text_files import LINE_END, read_json, read_text

Cells = list[list[str]]
Find = Callable[[str], list[str]]  # a cell -> the captioned images that it could name
_FLAG = re.compile(r"(?i)true|false|yes|no|[01](\.0)?")
_NAME_AND_REST = re.compile(r"(.+?\.[A-Za-z]{3,4})(\s.*|)")
_HOW_TO_LIST = "List the images in train.txt, val.txt and test.txt, with a name on each line"


class _NamesNoImageError(CapswitchError):
    """A file names none of the images that have captions."""


def with_split_files(
    entries: list[Entry], files: Sequence[Path], reading: Reading, must_match: bool = True
) -> list[Entry]:
    """Return the entries with the split that the files give, or stop if one cannot be used.

    Without `must_match`, a file that names none of the images is about other data.
    """
    stated = {entry.split for entry in entries}
    if "" not in stated:  # lists can add only a test split, or contradict the captions
        files = [] if "test" in stated else [path for path in files if not _is_prose(path)]
    if not files:
        return entries
    find = image_finder(entries, reading)
    listed: Listed = []
    used, faults = [], []
    for _, equally_near in groupby(files, key=lambda path: len(path.parts)):
        for path in equally_near:
            try:
                listed += _read_split_file(path, find, reading)
                used.append(path)
            except _NamesNoImageError as error:
                if must_match and "" in stated and not _is_prose(path):
                    faults.append(str(error))
            except CapswitchError as error:
                faults.append(str(error))
        if any(split == "test" for split, _ in listed):
            break
    if used and not listed:
        faults.append(f"{some(used)} does not say which images are for validation.")
    is_complete = {split for split, _ in listed} == set(SPLITS)
    if faults and reading.needs_splits and not is_complete:
        raise CapswitchError(
            f"{' '.join(faults[:3])} A file with such a name is taken for your split. "
            f"{_HOW_TO_LIST}. If it is no split, move it out of the folder. If it holds the "
            "captions, give its path."
        )
    return with_splits(entries, listed, used, reading)


def _is_prose(path: Path) -> bool:
    """Return whether a file is only loosely named for a split, and may hold sentences."""
    if split_files.is_plainly_split(path) or split_files.has_split_column(path):
        return False
    return split_files.may_hold_captions(path)


def _read_split_file(path: Path, find: Find, reading: Reading) -> Listed:
    """Return the splits and images that one file lists, in any format."""
    suffix, split = path.suffix.lower(), split_files.split_of(path)
    if suffix in split_files.UNREAD_SUFFIXES:
        raise CapswitchError(f"{path} is in a format that capswitch does not read.")
    if suffix in sheets.SUFFIXES:
        tables = _sheet_tables(path, split, find)
    elif suffix in parquet.SUFFIXES:
        table = parquet.Pictures().table(path)
        tables = [(split, [table.header, *(list(map(str, row)) for _, row in table.rows)])]
    elif suffix in split_files.JSON_SUFFIXES:
        tables = [(split, json_cells(read_json(path, reading)))]
    else:
        tables = [(split, _text_cells(read_text(path, reading)))]
    # train_val.txt holds what test.txt leaves, which is for training in any case.
    splits_in_name = {split_in(word) for word in words_of(path.stem)} - {""}
    cells = (cell for _, rows in tables for row in rows for cell in row)
    if splits_in_name == {"train", "val"} and not any(map(split_named, cells)):
        return []
    listed = [pair for split, rows in tables for pair in listed_in(rows, split, str(path), find)]
    if _is_prose(path):
        raise CapswitchError(f"{path} names some of the images, but may hold more than a split.")
    return listed


def _sheet_tables(path: Path, split: str, find: Find) -> list[tuple[str, Cells]]:
    """Return each sheet's split and rows, without sheets of notes."""
    tables: list[tuple[str, Cells]] = []
    for title, numbered in sheets.read_sheets(path).items():
        rows = [cells for _, cells in numbered]
        if split_named(title) or any(find(cell) for row in rows for cell in row):
            tables.append((split_in(title) or split, rows))
    return tables or [(split, [])]


def _text_cells(text: str) -> Cells:
    """Return the rows of a text list, whether separators or spaces divide its cells."""
    text = split_files.without_comments(text)
    if re.search(r"[,;|\t]", text):
        return [cells for _, cells in delimited_rows(text)[0]]
    rows = []
    for line in LINE_END.split(text):
        line = line.strip('" ')
        match = _NAME_AND_REST.fullmatch(line)  # a file's name may have spaces
        rows.append([match[1], *match[2].split()] if match else line.split())
    return rows


def json_cells(document: Any) -> Cells:
    """Return rows from a list of names or records, names by split, or splits by name."""
    if isinstance(document, list):
        if not all(isinstance(record, dict) for record in document):
            return list(map(_json_row, document))
        keys = list(dict.fromkeys(key for record in document for key in record))
        return [keys, *([str(record.get(key, "")) for key in keys] for record in document)]
    if not isinstance(document, dict):
        return []
    for key in ("splits", "split"):
        if isinstance(document.get(key), dict):
            return json_cells(document[key])
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if lists:
        return [[key, *_json_row(item)] for key, items in lists.items() for item in items]
    return [[key, *_json_row(value)] for key, value in document.items()]


def _json_row(value: Any) -> list[str]:
    """Return a record's values, a list's items or a single value as cells of text."""
    if isinstance(value, dict):
        value = list(value.values())
    return list(map(str, value)) if isinstance(value, list) else [str(value)]


def listed_in(rows: Cells, split: str, file: str, find: Find) -> Listed:
    """Return each row's split and image. `split` is the one that the table is named for, if any."""
    rows = [[cell.strip() for cell in row] for row in rows if any(map(str.strip, row))]
    columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
    names = _image_column(columns, file, find)
    labels = _split_column([column for column in columns if column is not names], split, file)
    pairs = list(zip(names, labels or [split] * len(names), strict=True))
    if not find(names[0]) and not re.search(r"[\d.]", names[0]):  # a header
        pairs = pairs[1:]
    listed = []
    for name, label in pairs:
        if name and label in SPLITS:
            listed.append((label, image_name(name)))
        elif label and find(name):
            raise CapswitchError(f"{file}: {name} has the split {label!r}, not train, val or test.")
    return listed


def _image_column(columns: Cells, file: str, find: Find) -> list[str]:
    """Return the column that names the captioned images."""

    def images(column: Iterable[str]) -> set[str]:
        return {image for cell in set(column) for image in find(cell)}

    # Row numbers and classes can pass for ids, so files' names count first.
    with_files = [column for column in columns if any(map(names_an_image, column))]
    candidates = list(filter(images, with_files or columns))
    if not candidates:
        raise _NamesNoImageError(f"{file} names none of the images that have captions.")
    if not with_files:  # pandas gives its row numbers no header
        candidates = [column for column in candidates if column[0]] or candidates
        most = max(len(images(column)) for column in candidates)
        candidates = [column for column in candidates if len(images(column)) == most]
    if any(images(column) != images(candidates[0]) for column in candidates):
        raise CapswitchError(f"{file} names different images in several columns.")
    return candidates[0]


def _split_column(columns: Cells, split: str, file: str) -> list[str]:
    """Return each row's split, or its label if that is none. Empty if `split` holds for all."""
    split_for = cache(lambda cell: split_named("".join(cell.replace("-", " ").split())))
    found = []
    for header, *cells in columns:
        if flagged_split(header, "true") and cells and all(map(_FLAG.fullmatch, cells)):
            labels = ["", *(flagged_split(header, cell) for cell in cells)]
        else:
            labels = [split_for(cell) or cell for cell in (header, *cells)]
        splits = set(labels) & set(SPLITS)
        # In test.txt, a column may be one of classes, or say where each image first came from.
        if splits and (not split or (is_split_header(header) and len(splits) > 1)):
            found.append(labels)
    if not found and not split:
        raise CapswitchError(f"{file} does not say train, val or test beside its images.")
    # A column of classes may have a 'train' among others.
    found = [labels for labels in found if set(labels[1:]) <= {"", *SPLITS}] or found
    if any(labels[1:] != found[0][1:] for labels in found):
        raise CapswitchError(f"{file} gives different splits in several columns.")
    return found[0] if found else []
