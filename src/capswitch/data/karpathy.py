"""Karpathy's JSON, as published for COCO, Flickr30k and Flickr8k."""

import json
from pathlib import Path
from typing import Any

from capswitch.data.corpus import Example
from capswitch.data.text_files import read_text
from capswitch.data.tokens import lower, tokenize
from capswitch.errors import CapswitchError, some

_SPLITS = {"train": "train", "restval": "train", "val": "val", "test": "test"}


def locate(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    found = sorted(path.glob("dataset*.json"))
    if len(found) > 1:
        raise CapswitchError(
            f"{path} holds {some(file.name for file in found)}. Set data.path to one of them."
        )
    return found


def read(files: list[Path]) -> list[Example]:
    (path,) = files
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise CapswitchError(f"{path} is not valid JSON: {error}. Correct it there.") from None
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise CapswitchError(f"{path} has no list 'images'. Give a file in Karpathy's format.")
    return [_example(image, f"{path}, images[{n}]") for n, image in enumerate(document["images"])]


def _example(image: Any, where: str) -> Example:
    name = _field(image, "filename", str, where)
    split = _field(image, "split", str, where).strip().lower()
    if split not in _SPLITS:
        raise CapswitchError(f"{where}: the split is '{split}'. Use one of {some(_SPLITS)}.")
    captions, tokenized = [], []
    for number, sentence in enumerate(_field(image, "sentences", list, where)):
        raw, words = _sentence(sentence, f"{where}.sentences[{number}]")
        captions.append(raw)
        tokenized.append(" ".join(words))
    folder = image.get("filepath")
    return Example(
        id=_id(image, where) or Path(name).stem,
        file=f"{folder}/{name}" if folder else name,
        split=_SPLITS[split],
        captions=captions,
        tokenized=tokenized,
    )


def _id(image: dict[str, Any], where: str) -> str | None:
    for key in ("cocoid", "imgid"):
        value = image.get(key)
        if isinstance(value, float) and value.is_integer():  # as pandas saves a column with gaps
            value = int(value)
        if isinstance(value, int | str):
            return str(value)
        if value is not None:
            raise CapswitchError(f"{where}: '{key}' is {value!r}. Give a whole number or text.")
    return None


def _sentence(sentence: Any, where: str) -> tuple[str, list[str]]:
    if isinstance(sentence, dict) and sentence.get("tokens") is not None:
        supplied = " ".join(map(str, _field(sentence, "tokens", list, where)))
        return str(sentence.get("raw") or supplied), lower(supplied).split()
    raw = _field(sentence, "raw", str, where)
    return raw, tokenize(raw)


def _field(record: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(record, dict) or not isinstance(record.get(key), kind):
        wanted = "a list" if kind is list else "text"
        raise CapswitchError(f"{where}: '{key}' must be {wanted}, as in Karpathy's format. Add it.")
    return record[key]
