"""Read users' text and JSON files, whichever system saved them."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.data.limits import MAX_JSON_DEPTH

_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
# Western text has no such runs, but Cyrillic, Greek and East Asian code pages are made of them.
# The second kind is a Mac's or DOS's accent, which Windows-1252 would show as a sign or capital.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{4}|[a-z][\x80-\x84\x86-\x8c\x8e\x98\xa1-\xa5\xa7\xa8\xb1\xb3\xb9][a-z]|[a-z][\x82\x8e]"
)
LINE_END = re.compile(r"\r*\n|\r")


def _encoding_of(content: bytes) -> str:
    for encoding, marks in _MARKS.items():
        if content.startswith(marks):
            return encoding
    start = content[:200]
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if 3 * high_bytes.count(0) > len(high_bytes) and start.count(0) < 1.2 * high_bytes.count(0):
            return encoding
    # Where valid UTF-8 stands beside the bad bytes, Windows-1252 would garble it.
    if content.isascii() or not content.decode("utf-8", errors="ignore").isascii():
        return "utf-8"
    return "utf-8" if _NOT_WESTERN.search(content) else "cp1252"


def read_text(path: Path, encoding: str | None = None) -> str:
    content = path.read_bytes()
    try:
        text = content.decode(encoding or _encoding_of(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise CapswitchError(
            f"{path}, line {line}: this is not {error.encoding} text. Save the file as UTF-8, or, "
            "for captions, name its encoding in data.encoding, such as cp1251 or gb18030."
        ) from None
    text = text.rstrip("\0\x1a").replace("\ufeff", "")
    if "\0" in text:
        raise CapswitchError(f"{path} is not plain text. Save the file as UTF-8.")
    return text


def numbered_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold anything. U+2028 and its like stay inside their line."""
    for number, line in enumerate(LINE_END.split(read_text(path, encoding)), start=1):
        if stripped := line.strip():
            yield number, stripped


def read_json(path: Path, encoding: str | None = None) -> Any:
    """One document, or several in a row, as JSON Lines has them, which come as a list."""
    text, decoder = read_text(path, encoding), json.JSONDecoder(strict=False)
    documents, place, gap = [], 0, re.compile(r"\S")
    try:
        while start := gap.search(text, place):
            document, place = decoder.raw_decode(text, start.start())
            documents.append(document)
        too_deep = _depth(documents) > MAX_JSON_DEPTH
    except RecursionError:
        too_deep = True
    except ValueError as error:
        raise CapswitchError(f"{path} is not valid JSON: {error}. Correct it there.") from None
    if too_deep:
        raise CapswitchError(
            f"{path} is nested more than {MAX_JSON_DEPTH} levels deep, which is the limit. "
            "Give a plain list of images and captions."
        )
    if re.search(r"\\u[dD][89a-fA-F]", text):
        try:
            json.dumps(documents, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            half = ascii(error.object[error.start])
            raise CapswitchError(f"{path} holds {half}, half of a character. Remove it.") from None
    return documents[0] if len(documents) == 1 else documents


def _depth(level: list[Any]) -> int:
    depth = 0
    while level := [each for each in level if isinstance(each, list | dict)]:
        level = [n for each in level for n in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth
