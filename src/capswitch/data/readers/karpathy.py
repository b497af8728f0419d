"""Karpathy's JSON, as published for COCO, Flickr30k and Flickr8k, or made for any data set."""

from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.data.readers.json_fields import identifier, required
from capswitch.data.readers.reading import SPLIT_WORDS, Entry
from capswitch.data.tokens import lower, tokenize


def entries_of(images: list[Any], path: Path) -> list[Entry]:
    return [_entry(image, f"{path}, images[{n}]") for n, image in enumerate(images)]


def _entry(image: Any, where: str) -> Entry:
    name = required(image, "filename", str, where)
    split = str(image.get("split") or "").strip().lower()
    if split and split not in SPLIT_WORDS:
        raise CapswitchError(f"{where}: the split is '{split}'. Use train, val or test.")
    captions, tokenized = [], []
    for number, sentence in enumerate(required(image, "sentences", list, where)):
        raw, words = _sentence(sentence, f"{where}.sentences[{number}]")
        captions.append(raw)
        tokenized.append(" ".join(words))
    folder = image.get("filepath")
    ids = (identifier(image, key, where, optional=True) for key in ("cocoid", "imgid"))
    return Entry(
        file=f"{folder}/{name}" if folder else name,
        captions=captions,
        split=SPLIT_WORDS.get(split, ""),
        id=next(filter(None, ids), Path(name).stem),
        tokenized=tokenized,
    )


def _sentence(sentence: Any, where: str) -> tuple[str, list[str]]:
    if isinstance(sentence, dict) and sentence.get("tokens") is not None:
        supplied = " ".join(map(str, required(sentence, "tokens", list, where)))
        return str(sentence.get("raw") or supplied), lower(supplied).split()
    raw = sentence if isinstance(sentence, str) else required(sentence, "raw", str, where)
    return raw, tokenize(raw)
