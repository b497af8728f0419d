"""Files of captions, in any format. Several may hold a split each."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.readers import parquet
from capswitch.data.readers.columns import entries_of
from capswitch.data.readers.delimited import delimited_rows
from capswitch.data.readers.json_records import tables_of
from capswitch.data.readers.reading import Entry, Reading, split_in
from capswitch.data.readers.sheets import read_workbook
from capswitch.data.readers.split_lists import listed_in, with_splits
from capswitch.data.readers.tables import from_records, from_rows
from capswitch.data.readers.text_files import json_of, numbered_lines, read_text

_OTHER_TABLES = (".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


def read_files(files: Sequence[Path], root: Path, reading: Reading) -> list[Entry]:
    entries, pictures = [], parquet.Pictures()
    for path in files:
        split = (split_in(path.stem) or split_in(path.parent.name)) if len(files) > 1 else ""
        inside = path.parent.is_relative_to(root)
        for entry in read_file(path, reading, pictures):
            entry.split = entry.split or split
            entry.folder = path.parent.relative_to(root).as_posix() if inside else ""
            entries.append(entry)
    return entries


def read_file(
    path: Path, reading: Reading, pictures: parquet.Pictures | None = None
) -> list[Entry]:
    suffix = path.suffix.lower()
    if suffix in _OTHER_TABLES:
        raise CapswitchError(f"{path} is in a format that we do not read. Save it as CSV or .xlsx.")
    if suffix in _ARCHIVES:
        raise CapswitchError(f"{path} is an archive. Unpack it, and give the folder.")
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, reading)
    if suffix in parquet.SUFFIXES:
        reading.format = f"{suffix[1:].title()} records"
        return entries_of((pictures or parquet.Pictures()).table(path), reading)
    text = read_text(path, reading)
    looks_like_json = text[:1000].lstrip().startswith(('{"', '[{"', "{\n", "[\n", "{\r", "[\r"))
    if suffix in (".json", ".jsonl", ".jsonlines", ".ndjson") or looks_like_json:
        return json_entries(json_of(text, path), str(path), reading)
    rows, rest_of = delimited_rows(text, reading.separator)
    reading.format = "a table"
    return entries_of(from_rows(rows, str(path), "line {}", reading, rest_of), reading)


def json_entries(document: Any, file: str, reading: Reading) -> list[Entry]:
    tables = tables_of(document, file, reading)
    entries = [entry for table in tables for entry in entries_of(table, reading)]
    return with_splits(entries, listed_in(document), [file], reading)


def read_sidecars(files: Sequence[Path], root: Path, reading: Reading) -> list[Entry]:
    """A caption on each line. Both photo.txt and photo.jpg.txt go with photo.jpg."""
    reading.format = "a text file beside each image"
    lines = (
        {"name": Path(os.path.relpath(path, root)).with_suffix("").as_posix(), "text": line}
        for path in files
        for _, line in [*numbered_lines(path, reading)] or [(0, "")]
    )
    shown = some((path.name for path in files), 1)
    table = from_records(enumerate(lines, 1), f"{root}: {shown}", "line {} of all", image="name")
    return entries_of(table, reading)
