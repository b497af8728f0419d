"""Find each entry's image on disk, and report those that are missing or cannot be read."""

import filecmp
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from capswitch.core.errors import CapswitchError, some
from capswitch.data.images import image_fault
from capswitch.data.names import Names, is_image_name, parent
from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.source import files_below
from capswitch.data.readers.tables import is_address

MOST_LISTED = 20  # files that a message lists


def locate(
    entries: list[Entry], names: Names, root: Path, reading: Reading, needs_images: bool
) -> dict[str, str]:
    """Return each image's path below `root`, by `entry.file`.

    An entry is renamed to that path if it has no id, or if its name is another image's too.
    """
    located: dict[str, str] = {}
    missing, ambiguous = [], []
    for entry, files in zip(entries, _matching_files(entries, names), strict=True):
        if not files:
            missing.append(entry.file)
            continue
        file, *others = files
        # Kaggle's Flickr30k holds each image twice.
        if not all(_are_copies(root / file, root / other) for other in others):
            ambiguous.append(" or ".join(files[:2]))
            continue
        if entry.id is None or located.get(entry.file, file) != file:
            entry.file = file
        located[entry.file] = file
    if missing and needs_images:
        _report_missing(missing, root, reading, has_any=bool(located))
    if ambiguous:
        fault = f"{root} has one name twice: {some(dict.fromkeys(ambiguous), MOST_LISTED)}"
        reading.add_skippable_fault(fault, "Put the folder into the image's name")
    return located


def _matching_files(entries: list[Entry], names: Names) -> list[list[str]]:
    """Return the files that each entry could mean. No file is the image of two folders."""
    matches = [names.find(entry.file, entry.folder) for entry in entries]
    folders = [_stated_folder(entry, names) for entry in entries]
    claiming_folders = defaultdict(set)
    for files, folder in zip(matches, folders, strict=True):
        if folder:
            claiming_folders[tuple(files)].add(folder)
    for row, (files, folder) in enumerate(zip(matches, folders, strict=True)):
        lies_elsewhere = files and folder and folder != parent(files[0])
        if lies_elsewhere and len(claiming_folders[tuple(files)]) > 1:
            matches[row] = []
    return matches


def _stated_folder(entry: Entry, names: Names) -> str:
    """Return the folder in the entry's name, or else that of its captions if it has images."""
    captions_folder = parent(f"{entry.folder}/")
    return parent(entry.file) or (captions_folder if captions_folder in names.folders else "")


def _are_copies(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and filecmp.cmp(first, second, shallow=False)


def _report_missing(missing: list[str], root: Path, reading: Reading, has_any: bool) -> None:
    if reading.has_addresses and not has_any:
        raise CapswitchError(
            f"{reading.used[0].file} has web addresses, and {root} has none of their pictures. "
            "capswitch fetches none: download them first, such as with img2dataset, and give that "
            "folder, or name it in data.images."
        )
    fault = f"{root} lacks {some(dict.fromkeys(missing), MOST_LISTED)}"
    other_files = (name for name in files_below(root) if not is_image_name(name))
    if dangling := some(name for name in other_files if not (root / name).exists()):
        fault += f", and has dangling links: {dangling}"
    verb = "Download" if any(map(is_address, missing)) else "Add"
    reading.add_skippable_fault(fault, f"{verb} them, name their folder in data.images")


def unreadable_files(files: Iterable[str], root: Path) -> dict[str, str]:
    """Return the images that cannot be read, each with the cause."""
    distinct = sorted(set(files))
    with ThreadPoolExecutor(4) as pool:
        causes = pool.map(image_fault, (root / file for file in distinct))
        return {file: cause for file, cause in zip(distinct, causes, strict=True) if cause}


def report_unreadable(
    causes: Mapping[str, str],
    root: Path,
    reading: Reading,
    needs_images: bool,
    known_faulty: Iterable[str],
) -> set[str]:
    """Report the unreadable images, and return those to leave out.

    An image with imported features stays, as its file is not needed.
    """

    def fault(files: Iterable[str]) -> str:
        listed = some((f"{file} ({causes[file]})" for file in files), MOST_LISTED)
        return f"{root} has images that cannot be read: {listed}"

    if causes and not (needs_images or reading.skip_faulty):
        reading.warnings.append(f"{fault(causes)}. Their features are used all the same.")
        return set()
    names = Names(causes)
    excused = {file for name in known_faulty for file in names.find(name)}
    if excused:
        reading.warnings.append(f"Left out, as data.known_faulty allows: {fault(sorted(excused))}.")
    if others := [file for file in causes if file not in excused]:
        reading.add_skippable_fault(fault(others), "Replace them")
    return set(causes) if reading.skip_faulty else excused
