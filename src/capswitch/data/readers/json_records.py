"""Find the records in a JSON document, whichever way it holds them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.readers.captions import is_caption_header, plain
from capswitch.data.readers.reading import Reading, split_in, split_named
from capswitch.data.readers.tables import IMAGE_HEADERS, Table, from_records

Record = dict[str, Any]


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def tables_of(document: Any, file: str, reading: Reading) -> list[Table]:
    """Return a document's table, or one for each split if it has such parts."""
    if isinstance(document, dict):
        images = document.get("images")
        if isinstance(document.get("annotations"), list) and _has_image_ids(document):
            reading.format = "COCO annotations"
            records = _joined(document, file, reading)
            return [
                from_records(
                    records,
                    file,
                    "annotations[{}]",
                    image="file_name",
                    id="image_id",
                    captions="caption",
                )
            ]
        if _is_records(images) and {"filename", "sentences"} <= document["images"][0].keys():
            reading.format = "Karpathy's JSON"
            records = _with_ids(document["images"], file)
            return [
                from_records(
                    records, file, "images[{}]", image="filename", id="id", captions="sentences"
                )
            ]
        if parts := _by_split(document):
            unknown = [key for key in parts if not split_in(key)]
            if unknown and reading.needs_splits:
                raise CapswitchError(
                    f"{file} has records under {some(map(repr, unknown))}, beside those of its "
                    "splits. Put them under train, val or test, or remove them."
                )
            return [
                replace(table, split=split_in(key))
                for key in parts
                for table in tables_of(document[key], f"{file}, '{key}'", reading)
            ]
        document = _records(document)
    if not isinstance(document, list) or not all(isinstance(each, dict) for each in document):
        raise CapswitchError(
            f"{file} holds no captions that we recognise. Give COCO's annotations or results, "
            "Karpathy's JSON, or a list of objects with an image and a caption."
        )
    reading.format = "JSON records"
    return [from_records(enumerate(document, 1), file, "record {}")]


def _has_image_ids(document: Record) -> bool:
    first = next(iter(document["annotations"]), None)
    return "images" in document or not isinstance(first, dict) or "image_id" in first


def _by_split(document: Record) -> list[str]:
    """Return the keys of its parts, if they are splits. Ids such as 'train_007' are none."""
    parts = [k for k, v in document.items() if _is_records(v) or (v and isinstance(v, dict))]
    if not any(map(split_named, parts)):
        return []
    return [key for key in parts if split_in(key) or _is_records(document[key])]


def _records(document: Record) -> Any:
    """Return the records of a list under one key, pandas's layouts, or captions by image."""
    if isinstance(document.get("imgToEval"), dict):  # results of Honda et al.'s code
        document = document["imgToEval"]
    values, columns = list(document.values()), document.get("columns")
    rows = document.get("data")
    if isinstance(columns, list) and isinstance(rows, list) and {*map(type, rows)} == {list}:
        return [dict(zip(map(str, columns), row, strict=False)) for row in rows]
    if any(plain(key) in IMAGE_HEADERS for key in document):
        if all(isinstance(each, dict) and each.keys() == values[0].keys() for each in values):
            return [{key: document[key][row] for key in document} for row in values[0]]
        if all(isinstance(each, list) and len(each) == len(values[0]) for each in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        if any(map(is_caption_header, document)):
            return [document]
    lists = [key for key in document if _is_records(document[key])]
    if len(lists) == 1 and any(plain(key) in IMAGE_HEADERS for key in document[lists[0]][0]):
        return document[lists[0]]
    if len(lists) == 1 and sum(isinstance(each, list) for each in values) == 1:
        return document[lists[0]]
    return [
        {"image_id": key, **(value if _has_fields(value) else {"caption": value})}
        for key, value in document.items()
    ]


def _has_fields(value: Any) -> bool:
    return isinstance(value, dict) and not all(map(str.isdigit, map(str, value)))


def _joined(document: Record, file: str, reading: Reading) -> Iterator[tuple[int, Record]]:
    """Each annotation with its image's fields. Without images, an id stands for the file's name."""
    listed, images = document.get("images", []), dict[str, Record]()
    if not isinstance(listed, list):
        raise CapswitchError(f"{file}: 'images' must be a list. Correct it.")
    for number, image in enumerate(listed):
        name = _identifier(image, "id", f"{file}, images[{number}]")
        record = {**image, "file_name": str(image.get("file_name") or name), "image_id": name}
        if images.setdefault(name, record)["file_name"] != record["file_name"]:
            raise CapswitchError(
                f"{file}, images[{number}]: the id {name} is that of {images[name]['file_name']} "
                "too. Give each image its own."
            )
    notes: dict[str, list[tuple[int, Record]]] = {name: [] for name in images}
    for number, note in enumerate(document["annotations"]):
        name = _identifier(note, "image_id", f"{file}, annotations[{number}]")
        if "bbox" in note and "caption" not in note:
            raise CapswitchError(f"{file} has objects, not captions. Give a file captions_*.json.")
        notes.setdefault(name, []).append((number, note))
    if strays := [name for name in notes if images and name not in images]:
        fault = f"{file} has captions for ids that its images lack: {some(strays)}"
        reading.faulty(fault, "Add those images")
    for name in images or notes:
        image = images.get(name, {"file_name": name})
        for number, note in notes[name] or [(0, {})]:
            yield number, {**image, **note, "file_name": image["file_name"], "image_id": name}


def _with_ids(images: list[Any], file: str) -> Iterator[tuple[int, Record]]:
    for number, image in enumerate(images):
        where = f"{file}, images[{number}]"
        name, record = _identifier(image, "filename", where), dict(image)
        folder = record.pop("filepath", None)
        key = next((key for key in ("cocoid", "imgid") if image.get(key) not in (None, "")), None)
        record["id"] = _identifier(image, key, where) if key else PurePath(name).stem
        yield number, record | {"filename": f"{folder}/{name}" if folder else name}


def _identifier(record: Any, key: str, where: str) -> str:
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas saves a column with gaps
        value = int(value)
    if isinstance(value, int | str) and not isinstance(value, bool):
        return str(value).strip()
    raise CapswitchError(f"{where}: '{key}' is {value!r}. Give a whole number or text.")
