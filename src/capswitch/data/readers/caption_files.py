"""Files of captions: any table, and any of the JSON formats. Several may hold a split each."""

import json
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.data.readers import coco, karpathy
from capswitch.data.readers.columns import Rows, entries_of
from capswitch.data.readers.delimited import delimited_rows
from capswitch.data.readers.reading import Entry, Reading, split_in
from capswitch.data.readers.sheets import read_workbook
from capswitch.data.readers.text_files import read_json, read_text

_OTHER_TABLES = (".xls", ".ods", ".numbers", ".parquet")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


def read(files: list[Path], root: Path, reading: Reading) -> list[Entry]:
    entries = []
    for path in files:
        split = (split_in(path.stem) or split_in(path.parent.name)) if len(files) > 1 else ""
        inside = path.parent.is_relative_to(root)
        for entry in read_file(path, reading):
            entry.split = entry.split or split
            entry.folder = path.parent.relative_to(root).as_posix() if inside else ""
            entries.append(entry)
    return entries


def read_file(path: Path, reading: Reading) -> list[Entry]:
    suffix = path.suffix.lower()
    if suffix in _OTHER_TABLES:
        raise CapswitchError(f"{path} is in a format that we do not read. Save it as CSV or .xlsx.")
    if suffix in _ARCHIVES:
        raise CapswitchError(f"{path} is an archive. Unpack it, and give the folder.")
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, reading)
    if suffix not in (".json", ".jsonl", ".ndjson"):
        text = read_text(path, reading.encoding)
        if not text.lstrip().startswith(('{"', '[{"', "{\n", "[\n", "{\r", "[\r")):
            rows, rest_of = delimited_rows(text, reading.separator)
            reading.format = "a table"
            return entries_of(rows, f"{path}, line", reading, rest_of)
    return json_entries(read_json(path, reading.encoding), path, reading)


def json_entries(document: Any, path: Path, reading: Reading) -> list[Entry]:
    if isinstance(document, dict):
        if isinstance(document.get("annotations"), list):
            reading.format = "COCO annotations"
            return coco.entries_of(document, path, reading)
        images = document.get("images")
        if isinstance(images, list) and any(
            isinstance(n, dict) and "sentences" in n for n in images
        ):
            reading.format = "Karpathy's JSON"
            return karpathy.entries_of(images, path)
        document = _records(document)
    if not isinstance(document, list) or not all(isinstance(each, dict) for each in document):
        raise CapswitchError(
            f"{path} holds no captions that we recognise. Give COCO's annotations or results, "
            "Karpathy's JSON, or a list of objects with an image and a caption."
        )
    reading.format = "JSON records"
    keys = list(dict.fromkeys(key for record in document for key in record))
    rows: Rows = [(0, keys)]
    rows += ((n, [_cell(each.get(key)) for key in keys]) for n, each in enumerate(document, 1))
    return entries_of(rows, f"{path}, record", reading, has_header=True)


def _records(document: dict[str, Any]) -> Any:
    """The first paper's results, a list under one key, one record, or captions by image."""
    if isinstance(document.get("imgToEval"), dict):
        document = document["imgToEval"]
    lists = [each for each in document.values() if isinstance(each, list) and each]
    if len(lists) == 1 and isinstance(lists[0][0], dict):
        return lists[0]
    if isinstance(document.get("caption"), str | list):
        return [document]
    return [
        {"image_id": key, **(value if isinstance(value, dict) else {"caption": value})}
        for key, value in document.items()
    ]


def _cell(value: Any) -> str:
    if value is None or value != value:  # pandas writes NaN for nothing
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
