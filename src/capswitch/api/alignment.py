"""Put anyone's captions beside their references. Nothing is left out without a word."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.api.choices import MATCHES, REFERENCES, Choices
from capswitch.core.errors import CapswitchError, some
from capswitch.data.assembly import examples_of, merged, with_words
from capswitch.data.corpus import Example
from capswitch.data.limits import MAX_CAPTION_CHARACTERS
from capswitch.data.names import Names
from capswitch.data.readers.caption_files import json_entries, read_file
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.source import Source

Warn = Callable[[str], None]
Find = Callable[[str], list[str]]  # the ids that a name could mean
_LARGEST_SET = 100


class Aligned(NamedTuple):
    examples: list[Example]
    captions: dict[str, list[list[str]]]  # by system and image: one caption, or a set


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def named_systems(captions: Any) -> dict[str, Any] | None:
    """Return several systems by name, or None if `captions` is one system."""
    if isinstance(captions, Mapping):
        values = captions.values()
        nested = all(map(_is_system, values))
        return dict(captions) if values and nested and "imgToEval" not in captions else None
    if is_path(captions) or not captions or not all(map(is_path, captions)):
        return None
    paths = [Path(each) for each in captions]
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} ({place + 1})": path
        for place, (name, path) in enumerate(zip(names, paths, strict=True))
    }


def _is_system(given: Any) -> bool:
    if isinstance(given, list):
        return bool(given) and isinstance(given[0], Mapping)
    return (
        os.path.isfile(given)
        if isinstance(given, str)
        else isinstance(given, Mapping | os.PathLike)
    )


def _entries(given: Any, label: str, reading: Reading) -> list[Entry]:
    if not is_path(given):
        plain = {str(k): v for k, v in given.items()} if isinstance(given, Mapping) else list(given)
        return json_entries(plain, label, reading)
    if not Path(given).is_file():
        raise CapswitchError(f"{given} is not a file. Give the path of a file of captions.")
    return read_file(Path(given), reading)


def read_references(given: Any, tokenizer: str, choices: Choices, warn: Warn) -> list[Example]:
    reading = choices.reading(REFERENCES)
    if is_path(given):
        source = Source.find(Path(given))
        entries = source.entries(reading)
        if source.left:
            choices.tell(f"Not read: {some(source.left)}.")
    else:
        entries = _entries(given, REFERENCES, reading)
    choices.tell_used(reading)
    examples = examples_of(with_words(_one_per_image(entries, reading), tokenizer, reading))
    if reading.faults:
        raise CapswitchError("\n".join(reading.faults))
    if not examples:
        raise CapswitchError(
            "The references have no caption with words. Check the file. "
            + reading.advice("columns.caption", "the column that has them")
        )
    for warning in reading.warnings:
        warn(f"References: {warning}")
    return examples


def _one_per_image(entries: list[Entry], reading: Reading) -> list[Entry]:
    """Merge each image's references. To be in two splits does not keep it from being scored."""
    first_of: dict[str, Entry] = {}
    for entry in entries:
        first = first_of.setdefault(entry.file if entry.id is None else entry.id, entry)
        if entry.id is not None and (entry.file, entry.captions) != (first.file, first.captions):
            raise CapswitchError(
                f"The references have two entries for the id {entry.id}: {first.file} and "
                f"{entry.file}. Keep one, or give each image its own id."
            )
        first.split = entry.split = first.split or entry.split
    return merged(entries, reading)


def _matches(
    entries: Sequence[Entry], finders: Sequence[Find], label: str, reading: Reading
) -> list[list[str]]:
    """Return each entry's possible ids, by the one finder that knows the most of the entries."""
    first, *others = sorted(
        ([find(each.id or each.file) or find(each.file) for each in entries] for find in finders),
        key=lambda found: found.count([]),
    )
    if any(other != first and other.count([]) == first.count([]) for other in others):
        raise CapswitchError(
            f"{label}: its names for the images could be the references' ids or their files' "
            f"names, which give different images. {reading.advice('match', ' or '.join(MATCHES))}"
        )
    return first


def read_system(
    given: Any, label: str, finders: Sequence[Find], choices: Choices, warn: Warn
) -> dict[str, list[str]]:
    """Return captions by their image's id: one for every image, or several for every image."""
    reading = choices.reading(label)
    reading.is_image = lambda cell: any(find(cell) for find in finders)
    captions: defaultdict[str, list[str]] = defaultdict(list)
    entries, unknown = _entries(given, label, reading), []
    choices.tell_used(reading)
    for warning in reading.warnings:
        warn(warning)
    for entry, ids in zip(entries, _matches(entries, finders, label, reading), strict=True):
        if len(ids) > 1:
            raise CapswitchError(f"{label}: '{entry.file}' could be {some(ids)}. Use those ids.")
        if ids:
            captions[ids[0]] += entry.captions or [""]
        else:
            unknown.append(entry.file)
    faults = list(reading.faults)
    if padded := _drop_padding(captions):
        warn(
            f"{label}: the rows of {len(padded):,} images are repeated word for word, as by a "
            f"distributed sampler, and count once: {some(padded)}."
        )
    twice = [image for image in captions if len(captions[image]) > 1]
    if 0 < len(twice) < len(captions):
        faults.append(
            f"{label} has several captions for {len(twice):,} images: {some(twice)}. Keep one "
            f"each, or give all {len(captions):,} images several to score sets."
        )
    if large := [image for image in twice if len(captions[image]) > _LARGEST_SET]:
        faults.append(f"{label}: {some(large)} has over {_LARGEST_SET} captions. Keep fewer.")
    if long := [n for n in captions if max(map(len, captions[n])) > MAX_CAPTION_CHARACTERS]:
        limit = f"the limit of {MAX_CAPTION_CHARACTERS:,} characters"
        faults.append(f"{label}: the caption of {some(long)} is past {limit}. Shorten it.")
    if not captions:
        faults.append(f"{label}: none of its images is known: {some(unknown)}. Check both files.")
    elif not any(text.strip() for texts in captions.values() for text in texts):
        advice = reading.advice("columns.caption", "the column that has them")
        faults.append(f"{label}: all its captions are empty. Check the file. {advice}")
    if faults:
        raise CapswitchError("\n".join(faults))
    if unknown:
        count = f"{len(unknown):,} captions"
        warn(f"{label}: {count} are of images that are not known, and left out: {some(unknown)}.")
    if empty := [image for image in captions for text in captions[image] if not text.strip()]:
        warn(f"{label}: {len(empty):,} captions are empty, and count as such: {some(empty)}.")
    usual = Counter(map(len, captions.values())).most_common(1)[0][0]
    if uneven := [image for image in captions if len(captions[image]) != usual]:
        warn(
            f"{label}: {len(uneven):,} images do not have {usual} captions: {some(uneven)}. "
            "Diversity depends on a set's size, so give all the same number."
        )
    return dict(captions)


def _drop_padding(captions: dict[str, list[str]]) -> list[str]:
    """Drop the rows that a distributed sampler has repeated, and return their images.

    Only if every image then has as many captions: a set may well hold one caption twice.
    """
    size = min(map(len, captions.values()), default=1)
    longer = [image for image in captions if len(captions[image]) > size]
    if any(captions[n] != captions[n][:size] * (len(captions[n]) // size) for n in longer):
        return []
    for image in longer:
        del captions[image][size:]
    return longer


def align(
    systems: Mapping[str, Any], references: Sequence[Example], choices: Choices, warn: Warn
) -> Aligned:
    """Return the images that all systems have. An image is known by its id, or its file's name."""
    ids, files = Names(n.id for n in references), Names(n.file for n in references)
    id_of = {example.file: example.id for example in references}

    def by_file(name: str) -> list[str]:
        return [id_of[file] for file in files.find(name)]

    finders: dict[str, Find] = {"id": ids.find, "file": by_file}
    read = {}
    for name, given in systems.items():
        match = choices.chosen(name, "match")
        allowed = [finders[match]] if match else list(finders.values())
        read[name] = read_system(given, name, allowed, choices, warn)
    for name, captions in read.items():
        if lacking := [example.id for example in references if example.id not in captions]:
            warn(
                f"{name} has no caption for {len(lacking):,} of the {len(references):,} images "
                f"with references, which are left out: {some(lacking)}."
            )
    shared = [each for each in references if all(each.id in captions for captions in read.values())]
    if not shared:
        raise CapswitchError(f"{some(read)} have no image in common. Score them one by one.")
    return Aligned(shared, {name: [read[name][each.id] for each in shared] for name in read})
