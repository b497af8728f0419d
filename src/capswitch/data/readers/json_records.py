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
        if _is_coco(document):
            reading.format = "COCO annotations"
            records = _coco_records(document, file, reading)
            roles = {"image": "file_name", "id": "image_id", "captions": "caption"}
            return [from_records(records, file, "annotations[{}]", **roles)]
        if _is_karpathy(document):
            reading.format = "Karpathy's JSON"
            records = _karpathy_records(document["images"], file)
            roles = {"image": "filename", "id": "id", "captions": "sentences"}
            return [from_records(records, file, "images[{}]", **roles)]
        if split_keys := _split_keys(document):
            unknown = [key for key in split_keys if not split_in(key)]
            if unknown and reading.needs_splits:
                raise CapswitchError(
                    f"{file} has records under {some(map(repr, unknown))}, beside those of its "
                    "splits. Put them under train, val or test, or remove them."
                )
            return [
                replace(table, split=split_in(key))
                for key in split_keys
                for table in tables_of(document[key], f"{file}, '{key}'", reading)
            ]
        document = _records(document)
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise CapswitchError(
            f"{file} holds no captions that we recognise. Give COCO's annotations or results, "
            "Karpathy's JSON, or a list of objects with an image and a caption."
        )
    reading.format = "JSON records"
    return [from_records(enumerate(document, 1), file, "record {}")]


def _is_coco(document: Record) -> bool:
    annotations = document.get("annotations")
    if not isinstance(annotations, list):
        return False
    first = next(iter(annotations), None)
    return "images" in document or not isinstance(first, dict) or "image_id" in first


def _is_karpathy(document: Record) -> bool:
    images = document.get("images", [])
    return _is_records(images) and {"filename", "sentences"} <= images[0].keys()


def _split_keys(document: Record) -> list[str]:
    """Return the keys of its parts, if they are splits. Ids such as 'train_007' are none."""
    parts = [
        key
        for key, value in document.items()
        if _is_records(value) or (value and isinstance(value, dict))
    ]
    if not any(map(split_named, parts)):
        return []
    return [key for key in parts if split_in(key) or _is_records(document[key])]


def _records(document: Record) -> list[Any]:
    """Return the records of pandas's layouts, of a list under one key, or of captions by image."""
    if isinstance(document.get("imgToEval"), dict):  # results of Honda et al.'s code
        document = document["imgToEval"]
    values = list(document.values())
    header = document.get("columns")
    rows = document.get("data")
    if isinstance(header, list) and isinstance(rows, list) and set(map(type, rows)) == {list}:
        return [dict(zip(map(str, header), row, strict=False)) for row in rows]
    if _has_image_key(document):  # the keys are columns, or those of a single record
        if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            return [{key: document[key][row] for key in document} for row in values[0]]
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        if any(map(is_caption_header, document)):
            return [document]
    record_lists = list(filter(_is_records, values))
    if len(record_lists) == 1:
        is_only_list = sum(isinstance(value, list) for value in values) == 1
        if is_only_list or _has_image_key(record_lists[0][0]):
            return list(record_lists[0])
    return [
        {"image_id": key, **(value if _has_fields(value) else {"caption": value})}
        for key, value in document.items()
    ]


def _has_image_key(record: Record) -> bool:
    return any(plain(key) in IMAGE_HEADERS for key in record)


def _has_fields(value: Any) -> bool:
    """Return whether a value is a record with named fields, and not numbered captions."""
    return isinstance(value, dict) and not all(map(str.isdigit, map(str, value)))


def _coco_records(document: Record, file: str, reading: Reading) -> Iterator[tuple[int, Record]]:
    """Yield each annotation's number, and its fields joined with those of its image.

    In a file that lists no images, an id stands for the file's name.
    """
    images = _coco_images(document.get("images", []), file)
    annotations: dict[str, list[tuple[int, Record]]] = {image_id: [] for image_id in images}
    for number, annotation in enumerate(document["annotations"]):
        image_id = _identifier(annotation, "image_id", f"{file}, annotations[{number}]")
        if "bbox" in annotation and "caption" not in annotation:
            raise CapswitchError(f"{file} has objects, not captions. Give a file captions_*.json.")
        annotations.setdefault(image_id, []).append((number, annotation))
    if unknown := [image_id for image_id in annotations if images and image_id not in images]:
        fault = f"{file} has captions for ids that its images lack: {some(unknown)}"
        reading.add_skippable_fault(fault, "Add those images")
    for image_id in images or annotations:
        image = images.get(image_id, {"file_name": image_id})
        identity = {"file_name": image["file_name"], "image_id": image_id}
        for number, annotation in annotations[image_id] or [(0, {})]:
            yield number, {**image, **annotation, **identity}


def _coco_images(listed: Any, file: str) -> dict[str, Record]:
    """Return the records of COCO's 'images' by id, each with a file_name and an image_id."""
    if not isinstance(listed, list):
        raise CapswitchError(f"{file}: 'images' must be a list. Correct it.")
    images: dict[str, Record] = {}
    for number, image in enumerate(listed):
        image_id = _identifier(image, "id", f"{file}, images[{number}]")
        name = str(image.get("file_name") or image_id)
        first = images.setdefault(image_id, {**image, "file_name": name, "image_id": image_id})
        if first["file_name"] != name:
            raise CapswitchError(
                f"{file}, images[{number}]: the id {image_id} is that of {first['file_name']} "
                "too. Give each image its own."
            )
    return images


def _karpathy_records(images: list[Any], file: str) -> Iterator[tuple[int, Record]]:
    """Yield each image's number and record, with an id, and its folder in its file's name."""
    for number, image in enumerate(images):
        where = f"{file}, images[{number}]"
        name = _identifier(image, "filename", where)
        record = dict(image)
        folder = record.pop("filepath", None)
        key = next((key for key in ("cocoid", "imgid") if image.get(key) not in (None, "")), None)
        record["id"] = _identifier(image, key, where) if key else PurePath(name).stem
        yield number, record | {"filename": f"{folder}/{name}" if folder else name}


def _identifier(record: Any, key: str, where: str) -> str:
    """Return a record's id or name as text. Raise if it is neither text nor an integer."""
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas saves a column with gaps
        value = int(value)
    if isinstance(value, int | str) and not isinstance(value, bool):
        return str(value).strip()
    raise CapswitchError(f"{where}: '{key}' is {value!r}. Give a whole number or text.")
