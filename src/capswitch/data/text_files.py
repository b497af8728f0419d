"""Read users' text files, whichever system saved them."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from capswitch.errors import CapswitchError


def decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        # Where valid UTF-8 stands beside the bad bytes, Windows-1252 would garble it.
        if not content.decode("utf-8", errors="ignore").isascii():
            raise
        return content.decode("cp1252")


def read_text(path: Path) -> str:
    try:
        text = decode(path.read_bytes())
    except UnicodeDecodeError as error:
        raise CapswitchError(
            f"{path}: byte {error.start} is not valid text. Save the file as UTF-8."
        ) from None
    if "\0" in text:
        raise CapswitchError(f"{path} is not plain text. Save the file as UTF-8.")
    return text


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold anything. U+2028 and its like stay inside their line."""
    for number, line in enumerate(re.split(r"\r*\n|\r", read_text(path)), start=1):
        if stripped := line.strip().strip("\x1a"):
            yield number, stripped
