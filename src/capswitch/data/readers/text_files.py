"""Read users' text and JSON files, whichever system saved them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.data.limits import MAX_JSON_DEPTH
from capswitch.data.readers.reading import Reading

LINE_END = re.compile(r"\r*\n|\r")
_WESTERN = "Windows-1252"
_LATIN = ("utf-8", "utf-8-sig", "cp1250", "cp1252", "cp1254", "cp1257")
_NEARLY_AS_LIKELY = 0.55  # a few accents fit several code pages, of which this is the commonest


def _detected(content: bytes) -> str:
    # A few accents must not drown among a million plain lines. UTF-16 has no such lines.
    lines = [content] if b"\0" in content else content.splitlines()
    if not (telling := b"\n".join(n for n in lines if not n.isascii() or b"\0" in n)):
        return "utf-8"
    import chardet

    # Other scripts than Latin are made of runs of such bytes.
    among = None if re.search(rb"[\x80-\xff]{4}|\0", telling) else _LATIN
    guesses = chardet.detect_all(
        telling, True, encoding_era=chardet.EncodingEra.MODERN_WEB, include_encodings=among
    )
    least = _NEARLY_AS_LIKELY * guesses[0]["confidence"]
    likely = [str(each["encoding"]) for each in guesses if each["confidence"] >= least]
    return _WESTERN if _WESTERN in likely and not likely[0].lower().startswith("utf") else likely[0]


def read_text(path: Path, reading: Reading | None = None) -> str:
    """Unicode and Windows-1252 are recognised. Any other encoding must be named."""
    content, given = path.read_bytes(), reading and reading.encoding
    encoding = given or _detected(content)
    # Where valid UTF-8 stands beside the bad bytes, Windows-1252 would garble it.
    is_western = encoding == _WESTERN and content.decode("utf-8", errors="ignore").isascii()
    is_sure = given or is_western or encoding.lower().startswith("utf")
    try:
        text = content.decode(encoding if is_sure else "utf-8")
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        guess = "cp1251" if is_sure or encoding == "None" else encoding
        advice = (
            f" Or: {reading.advice('encoding', f'its own, such as {guess}')}" if reading else ""
        )
        raise CapswitchError(
            f"{path}, line {line}: this is not {encoding if is_sure else 'UTF-8'} text. Save the "
            f"file as UTF-8.{advice}"
        ) from None
    if reading and is_western and not given and not any(_WESTERN in n for n in reading.warnings):
        word = next(word for word in re.split(r"[ ,;\t\r\n]", text) if not word.isascii())
        reading.warnings.append(
            f"{path} is read as {_WESTERN}, which gives {word[-40:]!r}. If that is wrong: "
            + reading.advice("encoding", "its own, such as cp1250 or mac_roman")
        )
    text = text.rstrip("\0\x1a").replace("\ufeff", "")
    if "\0" in text:
        raise CapswitchError(f"{path} is not plain text. Save the file as UTF-8.")
    return text


def numbered_lines(path: Path, reading: Reading | None = None) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold anything. U+2028 and its like stay inside their line."""
    for number, line in enumerate(LINE_END.split(read_text(path, reading)), start=1):
        if stripped := line.strip():
            yield number, stripped


def read_json(path: Path, reading: Reading | None = None) -> Any:
    return json_of(read_text(path, reading), path)


def json_of(text: str, path: Path) -> Any:
    """One document, or several in a row, as JSON Lines has them, which come as a list."""
    decoder = json.JSONDecoder(strict=False)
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
