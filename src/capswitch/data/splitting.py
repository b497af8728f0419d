"""Give every image a split. One that has it by its name's hash keeps it when images are added."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from capswitch.data.names import stem
from capswitch.data.readers.reading import Entry, Reading

_FEWEST = 2


class Shares(NamedTuple):
    val: float = 0.1
    test: float = 0.1
    seed: int = 0


def complete_splits(entries: Sequence[Entry], shares: Shares, reading: Reading) -> None:
    given = Counter(entry.split for entry in entries)
    named = given.keys() - {""}
    if len(given) < 2:
        if named:
            reading.warnings.append(f"Every image is in {named.pop()}, so a split is made.")
        _carve(entries, {"test": shares.test, "val": shares.val}, "train", shares.seed)
        return
    if given[""]:
        reading.warnings.append(f"{given['']} images have no split, and count as training images.")
    for entry in entries:
        entry.split = entry.split or "train"
    training = [entry for entry in entries if entry.split == "train"]
    if "val" not in named:
        wanted = (
            {"val": shares.val} if "test" in named else {"test": shares.test, "val": shares.val}
        )
        _carve(training, wanted, "train", shares.seed)
        reading.warnings.append(
            f"Cut from the training images, as none is given: {', '.join(wanted)}."
        )
    elif "test" not in named:
        _carve([n for n in entries if n.split == "val"], {"test": 0.5}, "val", shares.seed)
        reading.warnings.append("There is no test split, so half of validation becomes one.")


def _carve(entries: Sequence[Entry], shares: dict[str, float], rest: str, seed: int) -> None:
    stems = Counter(stem(entry.file) for entry in entries)
    names = (stem(n.file) if stems[stem(n.file)] == 1 else n.file for n in entries)
    lots = sorted((_lot(name, seed), n) for n, name in enumerate(names))
    for entry in entries:
        entry.split = rest
    taken, bound = 0, 0.0
    for left, (split, share) in zip(range(len(shares), 0, -1), shares.items(), strict=True):
        bound += share
        # Only where chance would leave a split under two images does an image's rank count.
        end = min(sum(lot < bound for lot, _ in lots), len(lots) - _FEWEST * left)
        end = max(end, taken + _FEWEST)
        for _, place in lots[taken:end]:
            entries[place].split = split
        taken = end


def _lot(name: str, seed: int) -> float:
    name = unicodedata.normalize("NFC", name).casefold()
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8]) / 2**64


def subset(entries: Sequence[Entry], sizes: Mapping[str, int | None], seed: int) -> list[Entry]:
    """At most so many of each split. A larger subset holds every smaller one."""
    kept = set()
    for split in {entry.split for entry in entries}:
        own = (n for n, entry in enumerate(entries) if entry.split == split)
        drawn = sorted(own, key=lambda n: _lot(f"subset/{entries[n].id}", seed))
        kept.update(drawn[: sizes.get(split)])
    return [entry for n, entry in enumerate(entries) if n in kept]
