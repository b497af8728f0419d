"""Recognise the files that look like the user's split, before any of them is read."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from capswitch.core.errors import CapswitchError
from capswitch.data.corpus import SPLITS
from capswitch.data.names import is_image_name, stem
from capswitch.data.readers import sheets
from capswitch.data.readers.reading import split_in, split_named, words_of
from capswitch.data.readers.split_column import is_split_header

JSON_SUFFIXES = (".json", ".jsonl", ".jsonlines", ".ndjson")
TEXT_SUFFIXES = (".txt", ".lst", ".list", ".ids", ".csv", ".tsv", "")
_TABLE_SUFFIXES = (".xlsx", ".xlsm", ".parquet", ".arrow")
UNREAD_SUFFIXES = (
    *(".pkl", ".pickle", ".p", ".npy", ".npz", ".mat", ".pt", ".pth"),
    *(".yaml", ".yml", ".toml", ".xml", ".xls", ".ods"),
)
SPLIT_FOLDER = re.compile(r"(?i)(.*[-_ ])?(splits?|partitions?|imagesets)")
_SPLIT_WORD = re.compile(r"\w*splits?|partitions?")
_LIST_WORD = re.compile(r"\w*list|ids|idx|indices|indexes|(file)?names|files")
# Such as train_log.csv, or COCO's instances_val2017.json.
_OTHER_CONTENT = re.compile(
    r"(log|config|args|history|loss|metric|score|stat|result|pred|prediction|output|"
    r"feature|feat|instance|keypoint|panoptic|stuff|readme)s?"
)
_SENTENCE = re.compile(r"[^\W\d_] [^\W\d_]+ [^\W\d_]|[\u0e00-\u9fff]{4}")
_BASE64 = re.compile(rb"[\t,][\w+/]{1000}")  # features or pictures, inside a table
_JSON_PAIR = re.compile(r'"(\w+)"\s*:\s*"([^"]{1,20})"')
_HEADER_ROWS = 10
_SAMPLE_BYTES = 20_000
_LARGEST_JSON_LIST = 20 << 20


def split_files_among(root: Path, names: Sequence[str]) -> list[Path]:
    """Return the files that look like a split: the nearest first, then train before val."""
    pictures = {stem(name) for name in names if is_image_name(name)}
    found = []
    for name in names:
        if is_image_name(name):
            continue
        path = root / name
        is_sidecar = stem(path.stem) in pictures
        if not _has_split_name(Path(name)) and (is_sidecar or not has_split_column(path)):
            continue
        if not path.is_file() or _BASE64.search(_start_of(path, _SAMPLE_BYTES)):
            continue
        # train_station.txt belongs to train_station.jpg, but test.jpg does not hide a test.txt.
        if not is_sidecar or (path.stem.lower() in SPLITS and not may_hold_captions(path)):
            found.append(path)
    if any(path.stem == "train" for path in found):
        found = [path for path in found if path.stem != "trainval"]
    order = ["", *SPLITS]
    return sorted(found, key=lambda path: (len(path.parts), order.index(split_of(path)), path))


def _has_split_name(path: Path) -> bool:
    words = words_of(path.stem)
    if _has_word(_OTHER_CONTENT, words) and not is_split_title(path.stem):
        return False
    if path.suffix.lower() in UNREAD_SUFFIXES:
        return is_plainly_split(path)
    if path.suffix.lower() in (*TEXT_SUFFIXES, *JSON_SUFFIXES, *_TABLE_SUFFIXES):
        return is_plainly_split(path) or any(map(split_in, words))
    return False


def has_split_column(path: Path) -> bool:
    """Return whether a table of any name, such as images.csv, has a column of splits."""
    suffix = path.suffix.lower()
    if _has_word(_OTHER_CONTENT, words_of(path.stem)):
        return False
    with suppress(CapswitchError, OSError):  # whoever reads it names the fault
        if suffix in sheets.SUFFIXES:
            book = sheets.read_sheets(path).values()
            return any(lists_splits([cells for _, cells in rows]) for rows in book)
        if suffix in (".csv", ".tsv", *JSON_SUFFIXES):
            start = _start_of(path, _SAMPLE_BYTES).replace(b"\0", b"").decode(errors="ignore")
            if suffix in JSON_SUFFIXES:
                return any(lists_splits([[key], [cell]]) for key, cell in _JSON_PAIR.findall(start))
            return lists_splits([re.split(r"[,;|\t]", line) for line in start.splitlines()])
    return False


def lists_splits(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a header such as 'split' has train, val or test right below it."""
    for header, below in pairwise(rows[:_HEADER_ROWS]):
        for title, cell in zip(header, below, strict=False):
            if is_split_header(title) and split_named(cell.strip('" ')):
                return True
    return False


def _has_word(pattern: re.Pattern[str], words: Iterable[str]) -> bool:
    return any(pattern.fullmatch(word) for word in words)


def is_split_title(name: str) -> bool:
    """Return whether a name is that of a whole split, as 'splits' and 'data_partition' are."""
    return _has_word(_SPLIT_WORD, words_of(name))


def is_plainly_split(path: Path) -> bool:
    """Return whether the name can mean nothing else: test.txt, splits.csv, or splits/a.txt."""
    is_list = bool(split_of(path)) and _has_word(_LIST_WORD, words_of(path.stem))
    in_split_folder = any(map(SPLIT_FOLDER.fullmatch, path.parts[-3:-1]))
    return is_list or in_split_folder or is_split_title(path.stem) or bool(split_named(path.stem))


def split_of(path: Path) -> str:
    """Return the one split that a list is named for, as test.txt and test/ids.txt are."""
    if any(map(split_in, words_of(path.stem))) or is_split_title(path.stem):
        return split_in(path.stem)
    return split_named(path.parent.name)


def may_hold_captions(path: Path) -> bool:
    """Return whether a file that looks like a split could be a file of captions instead."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES or path.stem.lower() in ("split", "splits"):
        return False
    if suffix in _TABLE_SUFFIXES or "caption" in path.stem.lower():
        return True
    start = _start_of(path, _LARGEST_JSON_LIST if suffix == ".json" else _SAMPLE_BYTES)
    if len(start) == _LARGEST_JSON_LIST:
        return True
    text = start.replace(b"\0", b"").decode(errors="ignore")
    cells = re.split(r'[",;|\t\r\n]', without_comments(text))
    texts = (re.sub(r"^\S+\.\w+ ", "", cell) for cell in cells if not is_image_name(cell))
    return any(map(_SENTENCE.search, texts))


def _start_of(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def without_comments(text: str) -> str:
    """Return a list's text without its comments. Names such as 'a.jpg#0' and '#1.jpg' stay."""
    return re.sub(r"(?m)^[ \t]*#(?!\S+\.\w+\s*$)[^\r\n]*|[ \t]+#[ \t][^\r\n]*", "", text)
