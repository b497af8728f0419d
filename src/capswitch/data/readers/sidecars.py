"""Captions in a text file beside each image."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.readers.columns import entries_of
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.tables import from_records
from capswitch.data.readers.text_files import LINE_END, read_text

_BLANK_LINE = re.compile(r"\n\s*\n")
_TWO_SENTENCES = re.compile(r"\w\w[.!?] +[A-Z]")
# It starts and ends as a sentence does, and a line ends in the middle of one.
_WRAPPED = re.compile(r"[A-Z](?=.*[\w,] *\n *[a-z]).*[.!?]", re.DOTALL)


def read_sidecars(files: Sequence[Path], root: Path, reading: Reading) -> list[Entry]:
    """Return an entry for each file. Both photo.txt and photo.jpg.txt go with photo.jpg."""
    reading.format = "a text file beside each image"
    texts = {path: LINE_END.sub("\n", read_text(path, reading)).strip() for path in files}
    separator = reading.separator or _separator(texts, reading)
    records: list[dict[str, str]] = []
    for path, text in texts.items():
        name = Path(os.path.relpath(path, root)).with_suffix("").as_posix()
        parts = text.split(separator) if separator else [text]
        captions = [re.sub(r"\s*\n\s*", " ", part.strip()) for part in parts if part.strip()]
        records += ({"name": name, "text": caption} for caption in captions or [""])
    shown = some((path.name for path in files), 1)
    table = from_records(enumerate(records, 1), f"{root}: {shown}", "line {} of all", image="name")
    return entries_of(table, reading)


def _separator(texts: Mapping[Path, str], reading: Reading) -> str | None:
    """Return what stands between a file's captions: a line end, or None if each file is one."""
    multiline = {path: text for path, text in texts.items() if "\n" in text}
    with_gaps = [path for path, text in multiline.items() if _BLANK_LINE.search(text)]
    has_paragraphs = any(_TWO_SENTENCES.search(multiline[path]) for path in with_gaps)
    if has_paragraphs or 2 * len(with_gaps) > len(multiline):
        advice = reading.advice("separator", "a character that is in none of them, such as ^")
        raise CapswitchError(
            f"{some(with_gaps, 2)}: blank lines divide the text, which could be one description in "
            "paragraphs, or several captions. If each line is a caption, remove the blank lines. "
            f"To read each file as one caption: {advice}"
        )
    if 2 * sum(bool(_WRAPPED.fullmatch(text)) for text in multiline.values()) > len(multiline):
        reading.format += ", each one caption over several lines"
        return None
    return "\n"
