"""Give every image a split. One that has it by its name's hash keeps it when images are added."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from capswitch.core.errors import some
from capswitch.data.names import stem
from capswitch.data.readers.reading import Entry, Reading

_FEWEST = 2  # images in a split


class Shares(NamedTuple):
    """The fractions of the images that go to validation and test, and the seed of the draw."""

    val: float = 0.1
    test: float = 0.1
    seed: int = 0


@dataclass(frozen=True)
class Ties:
    """What a split that we make must respect. Both go by the entries' ids."""

    groups: Mapping[str | None, int] = field(default_factory=dict)  # copies share a number
    trained: Set[str | None] = frozenset()  # `base` was trained on these

    def group_of(self, entry: Entry) -> Hashable:
        """Return a key that an entry shares with its copies alone."""
        return self.groups.get(entry.id, entry.file)


def complete_splits(
    entries: Sequence[Entry], shares: Shares, reading: Reading, ties: Ties | None = None
) -> None:
    """Keep the splits that the entries have, and make those that are missing."""
    ties = ties or Ties()
    given = {entry.split for entry in entries}
    if len(given) < 2:
        if only := "".join(given):
            reading.warnings.append(f"Every image is in {only}, so a split is made.")
        for entry in entries:
            entry.split = "train"
        wanted = {"test": shares.test, "val": shares.val}
        _carve(entries, "train", wanted, shares.seed, reading, ties)
        return
    _place_the_unassigned(entries, reading, ties)
    held_out = (entry for entry in entries if entry.split != "train")
    if leaked := [entry.file for entry in held_out if entry.id in ties.trained]:
        reading.faults.append(
            f"base was trained on {len(leaked):,} pictures that your split has in validation or "
            f"test: {some(leaked)}. Move them to training, or give another base."
        )
    if "val" not in given:
        wanted = {"val": shares.val}
        if "test" not in given:
            wanted = {"test": shares.test, **wanted}
        _carve(entries, "train", wanted, shares.seed, reading, ties)
        reading.warnings.append(
            f"Cut from the training images, as none is given: {', '.join(wanted)}."
        )
    elif "test" not in given:
        _carve(entries, "val", {"test": 0.5}, shares.seed, reading, ties)
        reading.warnings.append("There is no test split, so half of validation becomes one.")


def _place_the_unassigned(entries: Sequence[Entry], reading: Reading, ties: Ties) -> None:
    """Put an image without a split where a copy of it is, or else into training."""
    split_of_group = {ties.group_of(entry): entry.split for entry in entries if entry.split}
    unassigned = [entry for entry in entries if not entry.split]
    for entry in unassigned:
        entry.split = split_of_group.get(ties.group_of(entry), "train")
    if count := sum(entry.split == "train" for entry in unassigned):
        reading.warnings.append(f"{count:,} images are in no split, and count as training images.")


def _carve(
    entries: Sequence[Entry],
    source: str,
    shares: Mapping[str, float],
    seed: int,
    reading: Reading,
    ties: Ties,
) -> None:
    """Move shares of the split `source` to other splits. A picture and its copies move together."""
    pool = [entry for entry in entries if entry.split == source]
    drawn = _groups_by_lot(pool, seed, ties)
    if "test" in shares:
        elsewhere = {ties.group_of(entry) for entry in entries if entry.split != source}
        drawn = [(lot, group) for lot, group in drawn if ties.group_of(group[0]) not in elsewhere]
    # What `base` has seen stays, and the next in line take its place.
    movable = [group for _, group in drawn if ties.trained.isdisjoint(entry.id for entry in group)]
    reserved = _FEWEST * len(shares)
    if sum(map(len, movable)) == len(pool):
        reserved += _FEWEST  # for the source itself
    if len(movable) < reserved <= len(pool):
        cause = "base was trained on the others" if ties.trained else "the others are copies"
        reading.faults.append(
            f"Only {len(movable):,} of {len(pool):,} pictures could go into "
            f"{' and '.join(shares)}, as {cause}. Add other pictures."
        )
    # Each split takes the next run of groups: as many as there are lots within its share.
    ends = [sum(lot < bound for lot, _ in drawn) for bound in accumulate(shares.values())]
    if ends[-1] > len(movable):
        ends = [end * len(movable) // ends[-1] for end in ends]
    start = 0
    for split, end in zip(shares, ends, strict=True):
        # Only where chance would leave a split under two images does an image's rank count.
        reserved -= _FEWEST
        end = max(min(end, len(movable) - reserved), start + _FEWEST)
        for group in movable[start:end]:
            for entry in group:
                entry.split = split
        start = end


def _groups_by_lot(pool: Sequence[Entry], seed: int, ties: Ties) -> list[tuple[float, list[Entry]]]:
    """Return each group of copies with its lot from 0 to 1, lowest first.

    The lot is that of the shortest name, which is usually the original's.
    """
    stems = Counter(stem(entry.file) for entry in pool)
    groups, names = defaultdict(list), defaultdict(list)
    for entry in pool:
        short = stem(entry.file)
        groups[ties.group_of(entry)].append(entry)
        names[ties.group_of(entry)].append(short if stems[short] == 1 else entry.file)
    lots = {key: _lot(min(sorted(names[key]), key=len), seed) for key in groups}
    return [(lots[key], groups[key]) for key in sorted(groups, key=lots.__getitem__)]


def _lot(name: str, seed: int) -> float:
    """Return a number from 0 to 1 that looks random, and depends on the name and seed alone."""
    name = unicodedata.normalize("NFC", name).casefold()
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8]) / 2**64


def subset(entries: Sequence[Entry], sizes: Mapping[str, int | None], seed: int) -> list[Entry]:
    """Return at most `sizes` entries of each split. A larger subset holds every smaller one."""
    kept = set()
    for split in {entry.split for entry in entries}:
        rows = (row for row, entry in enumerate(entries) if entry.split == split)
        drawn = sorted(rows, key=lambda row: _lot(f"subset/{entries[row].id}", seed))
        kept.update(drawn[: sizes.get(split)])
    return [entry for row, entry in enumerate(entries) if row in kept]
