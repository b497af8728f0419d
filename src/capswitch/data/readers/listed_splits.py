"""Give each entry the split under which the user has listed its image."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.names import Names, stem, without_suffix
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.tables import image_name

Listed = list[tuple[str, str]]  # a split and an image's name


def image_finder(entries: Sequence[Entry], reading: Reading) -> Callable[[str], list[str]]:
    """Return a function from a name in a list to the files of the entries that it could mean."""
    files = Names(entry.file for entry in entries)
    file_by_id = {entry.id: entry.file for entry in entries if entry.id}

    @cache
    def find(cell: str) -> list[str]:
        name = image_name(cell)
        if name in file_by_id:
            return [file_by_id[name]]
        found = files.find(name)
        if not found and not reading.is_image(name):  # 7.jpeg for 7.jpg
            found = files.find(without_suffix(name))
        return found

    return find


def with_splits(
    entries: list[Entry], listed: Listed, lists: Sequence[Path | str], reading: Reading
) -> list[Entry]:
    """Return the entries in the order of the lists, or stop if a listed image might be missed."""
    if not listed:
        return entries
    listed = list(dict.fromkeys(listed))
    if not reading.needs_splits or any(entry.split for entry in entries):
        return _filled_in(entries, listed, lists, reading)
    entries = _spelt_as_listed(entries, listed)
    find = image_finder(entries, reading)
    by_file = defaultdict(list)
    for entry in entries:
        by_file[entry.file].append(entry)
    stems = Counter(map(stem, by_file))
    found = []
    for split, name in listed:
        for file in find(name):
            first = by_file[file][0]
            captions = [caption for entry in by_file[file] for caption in entry.captions]
            short = stem(file) if stems[stem(file)] == 1 else None
            found.append(replace(first, captions=captions, split=split, id=first.id or short))
    taken = {entry.file for entry in found}
    unlisted = [entry for file in by_file if file not in taken for entry in by_file[file]]
    has_training_list = any(split == "train" for split, _ in listed)
    _check_names(listed, find, lists, reading, rest_is_trained_on=not has_training_list)
    splits = {split for split, _ in listed}
    if len(splits) == 1 and not unlisted and not has_training_list:
        raise CapswitchError(
            f"{some(lists)} puts every image into {splits.pop()}, by its name. Write train, val or "
            "test beside each image, in a column 'split'. If it is no split, move it away."
        )
    reading.format += f", with splits from {some(Path(path).name for path in lists)}"
    if not has_training_list:
        return found + unlisted
    if unlisted:
        reading.warnings.append(
            f"{len(unlisted):,} images have captions, but are in no split, and are left out: "
            f"{some((entry.file for entry in unlisted), 3)}."
        )
    return found


def _spelt_as_listed(entries: list[Entry], listed: Listed) -> list[Entry]:
    """Return the entries with the lists' capitals: 0.JPG in the captions is 0.jpg in a list."""
    exact = {name for _, name in listed}
    folded = {name.casefold(): name for _, name in listed}
    return [
        entry
        if entry.id or entry.file in exact
        else replace(entry, file=folded.get(entry.file.casefold(), entry.file))
        for entry in entries
    ]


def _check_names(
    listed: Listed,
    find: Callable[[str], list[str]],
    lists: Sequence[Path | str],
    reading: Reading,
    rest_is_trained_on: bool,
) -> None:
    """Stop if a listed name fits several images, or may be a misspelling of a training image."""
    for _, name in listed:
        if len(find(name)) > 1:
            raise CapswitchError(
                f"{some(lists)}: {name} could be {' or '.join(find(name)[:2])}. Name each image "
                "of your split as the captions do."
            )
    unknown = [(split, name) for split, name in listed if not find(name)]
    found_splits = {split for split, name in listed if find(name)}
    doubtful = [
        name
        for split, name in unknown
        if split not in found_splits or (rest_is_trained_on and not reading.is_image(name))
    ]
    if doubtful:
        raise CapswitchError(
            f"{some(lists)}: your split lists {some(doubtful, 3)}, but no image of such a name has "
            "captions. Name each image as the captions do, or remove it from the list."
        )
    if unknown:
        names = some((name for _, name in unknown), 3)
        reading.warnings.append(f"Listed in a split, but without captions: {names}.")


def _filled_in(
    entries: list[Entry], listed: Listed, lists: Sequence[Path | str], reading: Reading
) -> list[Entry]:
    """Return all the entries, with the listed split for each that has none of its own."""
    find = image_finder(entries, reading)
    if reading.needs_splits and not all(entry.split for entry in entries):
        _check_names(listed, find, lists, reading, rest_is_trained_on=True)
    splits = {file: split for split, name in listed for file in find(name)}
    for entry in entries:
        listed_split = splits.get(entry.file, "")
        conflicts = listed_split in ("val", "test") and entry.split not in ("", listed_split)
        if conflicts and reading.needs_splits:
            raise CapswitchError(
                f"{entry.file} is in {entry.split} in the captions, and in {listed_split} in "
                f"{some(lists)}. Give your split in one place."
            )
        entry.split = entry.split or listed_split
    return entries
