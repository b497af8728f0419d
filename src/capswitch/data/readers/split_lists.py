"""Splits that are given apart from the captions: a list of images for each, or a file of all."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from capswitch.core.errors import some
from capswitch.data.corpus import SPLITS
from capswitch.data.names import Names, is_image_name, stem
from capswitch.data.readers.reading import Entry, Reading, split_in, split_named
from capswitch.data.readers.tables import image_name
from capswitch.data.readers.text_files import numbered_lines, read_json

Listed = list[tuple[str, str]]  # a split and an image's name
_ALL_SPLITS = re.compile(r"(train_?(val_?)?test_?)?splits?\.(json|csv|tsv|txt)")


def is_list(path: Path) -> bool:
    if _ALL_SPLITS.fullmatch(path.name.lower()):
        return True
    if path.suffix.lower() not in (".txt", ".lst") or not split_in(path.stem):
        return False
    if any(path.with_suffix(suffix).exists() for suffix in (".jpg", ".png", ".jpeg", "")):
        return path.with_suffix("").is_dir()  # or else it is that picture's caption
    with path.open("rb") as file:
        start = file.read(4000).replace(b"\0", b"").decode("ascii", errors="ignore")
    lines = [line.strip() for line in start.splitlines()[:20] if line.strip()]
    names = (
        is_image_name(n) or not re.search(r"\s", n) for n in lines if not re.search("[,;|\t]", n)
    )
    return bool(lines) and sum(names) == len(lines)


def lists_near(folder: Path) -> list[Path]:
    """In the folder of the captions, or in one there that is named for splits."""
    places = [folder, *(n for n in folder.iterdir() if re.search("(?i)split|imagesets", n.name))]
    files = (n for place in places if place.is_dir() for n in place.iterdir())
    found = [n for n in files if not is_image_name(n.name) and n.is_file() and is_list(n)]
    return sorted(found, key=lambda path: (["", *SPLITS].index(split_in(path.stem)), path))


def read_list(path: Path, reading: Reading) -> Iterator[tuple[str, str]]:
    if path.suffix.lower() == ".json":
        yield from listed_in(read_json(path, reading))
        return
    for _, line in numbered_lines(path, reading):
        cells = [cell.strip('" ') for cell in re.split(r"[,;|\t]", line)]
        cells = cells if len(cells) > 1 or split_in(path.stem) else line.rsplit(maxsplit=1)
        splits = [split_named(cell) for cell in cells if split_named(cell)] or [split_in(path.stem)]
        names = [cell for cell in cells if cell and not split_named(cell)]
        if splits[0] and names:
            yield splits[0], image_name(next(filter(is_image_name, names), names[0]))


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


def with_splits(
    entries: list[Entry], listed: Iterable[tuple[str, str]], lists: Sequence[Any], reading: Reading
) -> list[Entry]:
    """In the order of the lists. They do not count if they name other images, or come second."""
    listed = list(dict.fromkeys(listed))
    if not listed or any(entry.split for entry in entries):
        return entries
    own: defaultdict[str, list[Entry]] = defaultdict(list)
    spellings = {name.casefold(): name for _, name in listed}
    spellings |= {name: name for _, name in listed}
    for entry in entries:
        file = (
            entry.file
            if entry.id
            else spellings.get(entry.file, spellings.get(entry.file.casefold()))
        )
        own[file or entry.file].append(entry)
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
