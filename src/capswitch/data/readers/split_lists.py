"""Splits that are given apart from the captions: a list of images for each, or a file of all."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from capswitch.core.errors import some
from capswitch.data.corpus import SPLITS
from capswitch.data.names import IMAGE_SUFFIXES, Names, is_image_name, stem
from capswitch.data.readers.columns import flagged_split
from capswitch.data.readers.reading import Entry, Reading, split_in, split_named, words_of
from capswitch.data.readers.tables import image_name
from capswitch.data.readers.text_files import numbered_lines, read_json

Listed = list[tuple[str, str]]  # a split and an image's name
_SUFFIXES = (".txt", ".lst", ".csv", ".tsv", ".json")
_MOST_LISTS, _SAMPLE_ROWS = 50, 500
_LARGEST_JSON = 20 << 20
_SENTENCE = re.compile(r"[^\W\d_] [^\W\d_]|[\u0e00-\u9fff]{4}")


def speaks_of_splits(name: str) -> bool:
    words = words_of(name.rpartition("/")[2])
    return name.lower().endswith(_SUFFIXES) and any(
        n.startswith("split") or split_in(n) for n in words
    )


def _is_list(path: Path) -> bool:
    """It has names, and no captions."""
    if "caption" in path.name.lower() or not path.is_file():
        return False
    if any(path.with_suffix(suffix).is_file() for suffix in IMAGE_SUFFIXES):
        return False
    is_json = path.suffix.lower() == ".json"
    with path.open("rb") as file:
        start = file.read(_LARGEST_JSON if is_json else 4000)
    text = start.replace(b"\0", b"").decode(errors="ignore")
    text = text if is_json else text.partition("\n")[2]  # a header may have spaces
    cells = (re.sub(r"^\S+\.\w+ ", "", cell.strip()) for cell in re.split('[",;|\t\n]', text))
    has_text = any(_SENTENCE.search(cell) and not is_image_name(cell) for cell in cells)
    return 0 < len(start) < _LARGEST_JSON and not has_text


def lists_among(root: Path, names: Iterable[str]) -> list[Path]:
    """Those nearest to the root, in the order of the splits."""
    found = [root / name for name in names if speaks_of_splits(name)][:_MOST_LISTS]
    found = list(filter(_is_list, found))
    top = min((len(path.parts) for path in found), default=0)
    found = [path for path in found if len(path.parts) == top]
    if any(path.stem == "train" for path in found):
        found = [path for path in found if path.stem != "trainval"]
    return sorted(found, key=lambda path: (["", *SPLITS].index(split_in(path.stem)), path))


def _cells(line: str) -> list[str]:
    cells = re.split(r"[,;|\t]", line)
    if len(cells) == 1 and not is_image_name(line):  # such as a name and its class
        cells = line.rsplit(maxsplit=1)
    return [cell.strip('" ') for cell in cells]


def read_list(path: Path, entries: Sequence[Entry], reading: Reading) -> Listed:
    """Its names are in the column that has the most of the entries' images."""
    if path.suffix.lower() != ".json":
        rows = [_cells(line) for _, line in numbered_lines(path, reading)]
    elif isinstance(document := read_json(path, reading), list) and document:
        records = [each if isinstance(each, dict) else {"": each} for each in document]
        rows = [list(records[0]), *([str(n.get(key)) for key in records[0]] for n in records)]
    else:
        return listed_in(document)
    names, ids = Names(entry.file for entry in entries), {entry.id for entry in entries}
    known = defaultdict(set)
    for column, cell in (pair for row in rows[:_SAMPLE_ROWS] for pair in enumerate(row)):
        if cell in ids or names.find(image_name(cell)):
            known[column].add(cell)
    if not known:
        return []
    best = max(known, key=lambda n: (len(known[n]), n if not rows[0][0] else -n))
    header = rows.pop(0) if not known[best].intersection(rows[0]) else []
    listed = []
    for row in (row for row in rows if len(row) > best):
        flags = map(flagged_split, header, row)
        stated = (*map(split_named, row[:best] + row[best + 1 :]), *flags)
        if split := split_in(path.stem) or next(filter(None, stated), ""):
            listed.append((split, image_name(row[best])))
    return listed


def listed_in(document: Any) -> Listed:
    """From names by split, or splits by name, at the top of a document or under 'splits'."""
    inner = document.get("splits", document.get("split")) if isinstance(document, dict) else None
    document = inner if isinstance(inner, dict) else document
    listed: Listed = []
    for key, value in document.items() if isinstance(document, dict) else ():
        if split_named(key) and isinstance(value, list):
            listed += ((split_named(key), str(n)) for n in value if isinstance(n, str | int))
        elif isinstance(value, str) and split_named(value):
            listed.append((split_named(value), key))
    return listed


def _filled_in(entries: list[Entry], listed: Listed) -> list[Entry]:
    """Only where an entry has no split of its own, and leaving none out."""
    files = Names(entry.file for entry in entries if listed)
    splits = {file: split for split, name in listed for file in files.find(name)}
    for entry in entries:
        entry.split = entry.split or splits.get(entry.file, "")
    return entries


def with_splits(
    entries: list[Entry], listed: Iterable[tuple[str, str]], lists: Sequence[Any], reading: Reading
) -> list[Entry]:
    """In the order of the lists. They do not count if they name other images."""
    listed = list(dict.fromkeys(listed))
    if not listed or not reading.needs_splits or any(entry.split for entry in entries):
        return _filled_in(entries, listed)
    own: defaultdict[str, list[Entry]] = defaultdict(list)
    exact, folded = {name for _, name in listed}, {name.casefold(): name for _, name in listed}
    for entry in entries:  # 0.JPG in the captions is 0.jpg in a list
        is_settled = entry.id or entry.file in exact
        own[entry.file if is_settled else folded.get(entry.file.casefold(), entry.file)].append(
            entry
        )
    ids = {entry.id: entry.file for entry in entries if entry.id}
    files, stems = Names(own), Counter(map(stem, own))
    found, taken, unknown = [], set(), []
    for split, name in listed:
        named = [ids[name]] if name in ids else files.find(name)
        if len(named) != 1:
            unknown.append(name)
            continue
        taken.add(file := named[0])
        first, captions = own[file][0], [text for entry in own[file] for text in entry.captions]
        short = stem(file) if stems[stem(file)] == 1 else None
        found.append(
            replace(first, file=file, captions=captions, split=split, id=first.id or short)
        )
    if not found:
        return entries
    reading.format += f", with splits from {some(Path(each).name for each in lists)}"
    if unknown:
        reading.warnings.append(f"Listed in a split, but without captions: {some(unknown, 3)}.")
    others = [entry for file in own if file not in taken for entry in own[file]]
    if not any(split == "train" for split, _ in listed):
        return found + [replace(entry, split="train") for entry in others]
    if others:
        reading.warnings.append(
            f"{len(others):,} images have captions, but are in no split, and are left out: "
            f"{some((entry.file for entry in others), 3)}."
        )
    return found
