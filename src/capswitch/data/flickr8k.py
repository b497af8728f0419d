"""Flickr8k, as its two official archives unpack."""

import re
from collections import defaultdict
from pathlib import Path

from capswitch.data.corpus import Example
from capswitch.data.text_files import numbered_lines
from capswitch.data.tokens import tokenize
from capswitch.errors import CapswitchError

CAPTIONS = "Flickr8k.token.txt"
SPLIT_LISTS = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
_CAPTION_LINE = re.compile(r'"?(?P<file>[^\t]+?)#\d+"?(?:\s+(?P<caption>[^\t]*))?')


def locate(path: Path) -> list[Path]:
    """Archive tools often unpack each archive into a folder of its own, so look one level down."""
    found = [path] if path.name == CAPTIONS else [*path.glob(CAPTIONS), *path.glob(f"*/{CAPTIONS}")]
    if not found:
        return []
    files = [found[0], *(found[0].with_name(name) for name in SPLIT_LISTS.values())]
    if missing := [file.name for file in files if not file.is_file()]:
        raise CapswitchError(
            f"{found[0].parent} lacks {', '.join(missing)}. Unpack all of Flickr8k_text.zip there."
        )
    return files


def read(files: list[Path]) -> list[Example]:
    """Images in no split are left out, as is the official file's one key without an image."""
    captions = _captions_by_file(files[0])
    return [
        Example(
            id=Path(file).stem,
            file=file,
            split=split,
            captions=captions[file.lower()],
            tokenized=[" ".join(tokenize(caption)) for caption in captions[file.lower()]],
        )
        for split, listing in zip(SPLIT_LISTS, files[1:], strict=True)
        for _, file in numbered_lines(listing)
    ]


def _captions_by_file(path: Path) -> defaultdict[str, list[str]]:
    captions = defaultdict(list)
    for number, line in numbered_lines(path):
        parsed = _CAPTION_LINE.fullmatch(line)
        if parsed is None:
            raise CapswitchError(
                f"{path}, line {number}: expected 'photo.jpg#0', a tab and a caption, but found "
                f"{line[:60]!r}. Correct or remove the line."
            )
        captions[parsed["file"].lower()].append(parsed["caption"] or "")
    return captions
