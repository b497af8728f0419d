"""Flickr8k, as its two official archives unpack."""

import re
from collections import defaultdict
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.text_files import numbered_lines

_CAPTION_LINE = re.compile(r'"?(?P<file>[^\t]+?)#\d+"?(?:\s+(?P<caption>[^\t]*))?')


def read(files: list[Path], root: Path, reading: Reading) -> list[Entry]:
    """Takes the captions, then the lists of the three splits."""
    reading.format = "Flickr8k"
    captions = _captions_by_file(files[0], reading)
    entries = [
        Entry(file, list(captions.get(file.lower(), ())), split, Path(file).stem)
        for split, listing in zip(("train", "val", "test"), files[1:], strict=True)
        for _, file in numbered_lines(listing, reading.encoding)
    ]
    if unlisted := sorted(captions.keys() - {entry.file.lower() for entry in entries}):
        reading.warnings.append(
            f"{files[0].name} has captions for {len(unlisted)} images that are in no split, and "
            f"are left out: {some(unlisted, 3)}. The official files have 92 such."
        )
    return entries


def _captions_by_file(path: Path, reading: Reading) -> defaultdict[str, list[str]]:
    captions = defaultdict(list)
    for number, line in numbered_lines(path, reading.encoding):
        parsed = _CAPTION_LINE.fullmatch(line)
        if parsed is None:
            raise CapswitchError(
                f"{path}, line {number}: expected 'photo.jpg#0', a tab and a caption, but found "
                f"{line[:60]!r}. Correct or remove the line."
            )
        captions[parsed["file"].lower()].append(parsed["caption"] or "")
    return captions
