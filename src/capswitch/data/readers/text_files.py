"""Read users' text and JSON files, whichever system saved them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chardet

from capswitch.core.errors import CapswitchError
from capswitch.data.limits import MAX_JSON_DEPTH
from capswitch.data.readers.reading import Reading

LINE_END = re.compile(r"\r*\n|\r")
_NOT_SPACE = re.compile(r"\S")
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    # What spreadsheets save, around the world.
    *("cp1252", "mac_roman", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp1257", "cp874", "cp932", "cp949", "gb18030", "big5"),
)


def read_text(path: Path, reading: Reading | None = None) -> str:
    """Return the text of a file in Unicode, in Windows-1252, or in the encoding that is named."""
    content = path.read_bytes()
    reading = reading or Reading(how_to_choose="")
    encoding = reading.encoding or _detected_encoding(content)
    advice = reading.advice("encoding", "the file's encoding, such as cp1252 or mac_roman")
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise CapswitchError(
            f"{path}, line {line}: this is not {encoding} text. Save the file as UTF-8. {advice}"
        ) from None
    if not reading.encoding and not encoding.startswith(("utf", "ascii")):
        word = next((word[-40:] for word in text.split() if not word.isascii()), "")
        holds_utf8 = not content.decode("utf-8", errors="ignore").isascii()
        if holds_utf8 or text != content.decode("cp1252", errors="replace"):
            raise CapswitchError(
                f"{path} is not all UTF-8, and may be {encoding}, which gives {word!r}. Save the "
                f"file as UTF-8. {advice}"
            )
        if not any("Windows-1252" in warning for warning in reading.warnings):
            reading.warnings.append(
                f"{path} is read as Windows-1252, which gives {word!r}. If that is wrong: {advice}"
            )
    text = text.rstrip("\0\x1a").replace("\ufeff", "")
    if "\0" in text:
        raise CapswitchError(f"{path} is not plain text. Save the file as UTF-8.")
    return text


def _detected_encoding(content: bytes) -> str:
    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    return found["encoding"] or "utf-8"


def numbered_lines(path: Path, reading: Reading | None = None) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold anything. U+2028 and its like stay inside their line."""
    for number, line in enumerate(LINE_END.split(read_text(path, reading)), start=1):
        if stripped := line.strip():
            yield number, stripped


def read_json(path: Path, reading: Reading | None = None) -> Any:
    return json_of(read_text(path, reading), path)


def json_of(text: str, path: Path) -> Any:
    """Return the JSON document in a text, or a list of them if it has several, as JSON Lines do."""
    decoder = json.JSONDecoder(strict=False)
    documents = []
    position = 0
    try:
        while start := _NOT_SPACE.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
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


def _depth(values: list[Any]) -> int:
    """Return how deeply lists and objects are nested in these values, without recursion."""
    depth = 0
    while containers := [value for value in values if isinstance(value, list | dict)]:
        depth += 1
        values = []
        for container in containers:
            values += container.values() if isinstance(container, dict) else container
    return depth
