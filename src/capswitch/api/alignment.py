"""Put anyone's captions beside their references or pictures. Nothing is left out without a word."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.api.choices import MATCHES, REFERENCES, Choices
from capswitch.core.errors import CapswitchError, some
from capswitch.data.assembly import examples_of, merged, with_words
from capswitch.data.corpus import Example
from capswitch.data.images import has_image_header
from capswitch.data.limits import MAX_CAPTION_CHARACTERS
from capswitch.data.names import Names, is_image_name, without_suffix
from capswitch.data.readers.caption_files import json_entries, read_file
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.sidecars import read_sidecars
from capswitch.data.readers.source import Source, files_below

Warn = Callable[[str], None]
Find = Callable[[str], list[str]]  # the ids that a name could mean
_LARGEST_SET = 100


class Known(NamedTuple):
    """The images that can be scored, and the ways to find one by the name that a file gives it."""

    examples: list[Example]
    finders: dict[str, Find]  # by each of `MATCHES`
    where: str  # ends 'the 12 images ...' in messages


class Aligned(NamedTuple):
    """The images that every system has, and the systems' captions in the same order."""

    examples: list[Example]
    captions: dict[str, list[list[str]]]  # by system and image: one caption, or a set


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def named_systems(captions: Any) -> dict[str, Any] | None:
    """Return several systems by name, or None if `captions` is one system."""
    if isinstance(captions, Mapping):
        if not captions or "imgToEval" in captions:  # Honda et al.'s results of one system
            return None
        return dict(captions) if all(map(_is_system, captions.values())) else None
    if is_path(captions) or not captions or not all(map(is_path, captions)):
        return None
    paths = list(map(Path, captions))
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} ({place + 1})": path
        for place, (name, path) in enumerate(zip(names, paths, strict=True))
    }


def _is_system(given: Any) -> bool:
    """Return whether a value is all the captions of a system, and not those of one image."""
    if isinstance(given, list):
        return bool(given) and isinstance(given[0], Mapping)
    if isinstance(given, str):
        return os.path.isfile(given)
    return isinstance(given, Mapping | os.PathLike)


def _entries(given: Any, label: str, reading: Reading) -> list[Entry]:
    """Return the entries of a mapping, records, a file or a folder. `label` names it in errors."""
    if isinstance(given, Mapping):
        return json_entries({str(key): value for key, value in given.items()}, label, reading)
    if not is_path(given):
        return json_entries(list(given), label, reading)
    if Path(given).is_dir():
        return _sidecar_entries(Path(given), reading)
    if not Path(given).is_file():
        raise CapswitchError(f"{given} is not a file. Give the path of a file of captions.")
    return read_file(Path(given), reading)


def _sidecar_entries(folder: Path, reading: Reading) -> list[Entry]:
    """Return the captions in the text files beside a folder's pictures, by the pictures' paths."""
    picture_of = {without_suffix(name): name for name in sorted(pictures_below(folder).exact)}
    sidecars = [path for name in picture_of if (path := folder / f"{name}.txt").is_file()]
    if not sidecars:
        raise CapswitchError(
            f"{folder} is a folder with no .txt file beside a picture. Give a file of captions."
        )
    entries = read_sidecars(sidecars, folder, reading)
    return [replace(entry, file=picture_of.get(entry.file, entry.file)) for entry in entries]


def read_references(given: Any, tokenizer: str, choices: Choices, warn: Warn) -> list[Example]:
    """Return an example for each image in a file, folder, mapping or list of references."""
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


def known_by_references(references: list[Example]) -> Known:
    """Return the images that have references. Each is known by its id, or its file's name."""
    ids = Names(example.id for example in references)
    files = Names(example.file for example in references)
    id_of = {example.file: example.id for example in references}

    def by_file(name: str) -> list[str]:
        return [id_of[file] for file in _find_by_path(files, name)]

    finders: dict[str, Find] = {"id": partial(_find_by_path, ids), "file": by_file}
    return Known(references, finders, "with references")


def _find_by_path(names: Names, name: str) -> list[str]:
    """Return the best matches. 'photos/1.jpg' is 1.jpg, though there is also an old/1.jpg."""
    matches = names.find(name)
    path = f"/{without_suffix(name)}"
    return [match for match in matches if path.endswith(f"/{without_suffix(match)}")] or matches


def known_in_folder(folder: Path) -> Known:
    """Return the pictures below a folder, without references. An id is the path below it."""
    names = pictures_below(folder)
    if not names.exact:
        raise CapswitchError(f"{folder} holds no pictures. Give the folder that has them.")
    folder_names = {Path(os.path.abspath(folder)).name, folder.resolve().name}

    def find(name: str) -> list[str]:
        # 'photos/1.jpg' is the 1.jpg at the top of photos/, though a subfolder has one too.
        parts = name.replace("\\", "/").split("/")
        starts = [0, *(place + 1 for place, part in enumerate(parts) if part in folder_names)]
        paths = ("/".join(parts[start:]) for start in starts)
        return names.find(next((path for path in paths if path in names.exact), name))

    examples = [Example(name, name, "", [], []) for name in sorted(names.exact)]
    return Known(examples, dict.fromkeys(MATCHES, find), f"in {folder}")


def pictures_below(folder: Path) -> Names:
    """Return the paths of the pictures below a folder, at any depth."""
    if not folder.is_dir():
        raise CapswitchError(f"{folder} is not a folder. Give the one that holds the images.")
    files = files_below(folder)
    return Names(name for name in files if is_image_name(name) or has_image_header(folder / name))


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

    def ids_by(find: Find) -> list[list[str]]:
        return [find(entry.id or entry.file) or find(entry.file) for entry in entries]

    def unmatched(ids: list[list[str]]) -> int:
        return ids.count([])

    best, *others = sorted(map(ids_by, finders), key=unmatched)
    if any(other != best and unmatched(other) == unmatched(best) for other in others):
        raise CapswitchError(
            f"{label}: its names for the images could be the references' ids or their files' "
            f"names, which give different images. {reading.advice('match', ' or '.join(MATCHES))}"
        )
    return best


def read_system(
    given: Any, label: str, finders: Sequence[Find], choices: Choices, warn: Warn
) -> dict[str, list[str]]:
    """Return captions by their image's id: one for every image, or several for every image."""
    reading = choices.reading(label)
    reading.is_image = lambda cell: any(find(cell) for find in finders)
    captions: defaultdict[str, list[str]] = defaultdict(list)
    unknown = []
    entries = _entries(given, label, reading)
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
    if padded := _drop_padding(captions):
        warn(
            f"{label}: the rows of {len(padded):,} images are repeated word for word, as by a "
            f"distributed sampler, and count once: {some(padded)}."
        )
    if faults := reading.faults + _system_faults(captions, unknown, label, reading):
        raise CapswitchError("\n".join(faults))
    if unknown:
        count = f"{len(unknown):,} captions"
        warn(f"{label}: {count} are of images that are not known, and left out: {some(unknown)}.")
    _warn_of_gaps(captions, label, warn)
    return dict(captions)


def _system_faults(
    captions: Mapping[str, list[str]], unknown: list[str], label: str, reading: Reading
) -> list[str]:
    """Return all that keeps a system from being scored. `unknown` are its unmatched images."""
    if not captions:
        return [f"{label}: none of its images is known: {some(unknown)}. Check both files."]
    faults = []
    with_several = [image for image in captions if len(captions[image]) > 1]
    if 0 < len(with_several) < len(captions):
        faults.append(
            f"{label} has several captions for {len(with_several):,} images: {some(with_several)}. "
            f"Keep one each, or give all {len(captions):,} images several to score sets."
        )
    if too_many := [image for image in with_several if len(captions[image]) > _LARGEST_SET]:
        faults.append(f"{label}: {some(too_many)} has over {_LARGEST_SET} captions. Keep fewer.")
    too_long = [
        image for image, texts in captions.items() if max(map(len, texts)) > MAX_CAPTION_CHARACTERS
    ]
    if too_long:
        limit = f"the limit of {MAX_CAPTION_CHARACTERS:,} characters"
        faults.append(f"{label}: the caption of {some(too_long)} is past {limit}. Shorten it.")
    if not any(text.strip() for texts in captions.values() for text in texts):
        advice = reading.advice("columns.caption", "the column that has them")
        faults.append(f"{label}: all its captions are empty. Check the file. {advice}")
    return faults


def _warn_of_gaps(captions: Mapping[str, list[str]], label: str, warn: Warn) -> None:
    """Warn of empty captions, and of images with an unusual number of captions."""
    if empty := [image for image in captions for text in captions[image] if not text.strip()]:
        warn(f"{label}: {len(empty):,} captions are empty, and count as such: {some(empty)}.")
    usual = Counter(map(len, captions.values())).most_common(1)[0][0]
    if uneven := [image for image in captions if len(captions[image]) != usual]:
        warn(
            f"{label}: {len(uneven):,} images do not have {usual} captions: {some(uneven)}. "
            "Diversity depends on a set's size, so give all the same number."
        )


def _drop_padding(captions: dict[str, list[str]]) -> list[str]:
    """Drop the rows that a distributed sampler has repeated, and return their images.

    Only if every image then has as many captions: a set may well hold one caption twice.
    """
    size = min(map(len, captions.values()), default=1)
    longer = [image for image in captions if len(captions[image]) > size]
    for image in longer:
        texts = captions[image]
        if texts != texts[:size] * (len(texts) // size):
            return []
    for image in longer:
        del captions[image][size:]
    return longer


def align(systems: Mapping[str, Any], known: Known, choices: Choices, warn: Warn) -> Aligned:
    """Return those of the known images that all systems have, with their captions."""
    by_system = {}
    for name, given in systems.items():
        match = choices.chosen(name, "match")
        allowed = [known.finders[match]] if match else list(known.finders.values())
        by_system[name] = read_system(given, name, allowed, choices, warn)
    shared = known.examples
    for name, captions in by_system.items():
        shared = [example for example in shared if example.id in captions]
        if lacking := [example.id for example in known.examples if example.id not in captions]:
            warn(
                f"{name} has no caption for {len(lacking):,} of the {len(known.examples):,} images "
                f"{known.where}, which are left out: {some(lacking)}."
            )
    if not shared:
        raise CapswitchError(f"{some(by_system)} have no image in common. Score them one by one.")
    in_order = {name: [by_system[name][example.id] for example in shared] for name in by_system}
    return Aligned(shared, in_order)
