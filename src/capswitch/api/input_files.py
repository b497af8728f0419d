"""List the pictures and feature files that a user asks to have captioned."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from capswitch.core.errors import CapswitchError, some
from capswitch.core.progress import say
from capswitch.data.features.files import ARRAY_SUFFIXES, read_array
from capswitch.data.images import has_image_header, open_image
from capswitch.data.names import converted_originals, has_unreadable_format, is_image_name
from capswitch.data.readers.source import files_below


def expand_inputs(given: Any, skip_faulty: bool = False) -> Iterator[Any]:
    """Yield each item, and for a folder the pictures and feature files below it, by name.

    With `skip_faulty`, a folder's pictures of unreadable formats are yielded too, for `readable`
    to leave out.
    """
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if not os.path.lexists(path):
            raise CapswitchError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            yield from _inputs_below(path, skip_faulty)
        else:
            yield path
    elif isinstance(given, Image.Image) or (hasattr(given, "shape") and len(given.shape) < 4):
        yield given
    elif hasattr(given, "__iter__") and not isinstance(given, bytes):
        for item in given:
            yield from expand_inputs(item, skip_faulty)
    else:
        raise CapswitchError(
            f"A {type(given).__name__} is no path, PIL image or array. Give those."
        )


def _inputs_below(folder: Path, skip_faulty: bool) -> list[Path]:
    """Return the pictures and feature files at any depth, or raise if there are none."""
    files = [folder / name for name in files_below(folder)]
    files = without_originals([file for file in files if _is_input(file)])
    if not files:
        raise CapswitchError(f"{folder} holds no images or feature files. Check the path.")
    unreadable = [file for file in files if has_unreadable_format(file.name)]
    if unreadable and not skip_faulty:
        raise CapswitchError(
            f"capswitch does not read the format of {some(unreadable)}. Convert each to JPEG or "
            "PNG, or give `capswitch caption` --skip-faulty to go on without."
        )
    return files


def _is_input(file: Path) -> bool:
    is_array = file.suffix.lower() in ARRAY_SUFFIXES
    return is_array or is_image_name(file.name) or has_image_header(file)


def without_originals(files: Sequence[Path]) -> list[Path]:
    """Return the files less those, such as RAW files, that have a readable copy among them."""
    originals = converted_originals([str(file) for file in files])
    if originals:
        say(f"Read from the picture of the same name beside it: {some(sorted(originals))}.")
    return [file for file in files if str(file) not in originals]


def readable_files(files: Sequence[Path], warn: Callable[[str], None]) -> list[Path]:
    """Return the files that can be read, and name the others through `warn`."""
    kept = []
    for file in files:
        try:
            if file.suffix.lower() in ARRAY_SUFFIXES:
                read_array(file)
            else:
                open_image(file)
            kept.append(file)
        except (CapswitchError, OSError) as error:
            warn(f"Left out: {error}")
    if not kept:
        raise CapswitchError("None of the inputs can be read. Check them.")
    return kept


def image_ids(files: Sequence[Path]) -> dict[Path, str]:
    """Return each file's stem or, if two are the same, its path below the common folder."""
    paths = {file: Path(os.path.abspath(file)) for file in files}
    if len({path.stem for path in paths.values()}) == len(set(paths.values())):
        return {file: file.stem for file in files}
    common = os.path.commonpath([path.parent for path in paths.values()])
    return {file: path.relative_to(common).as_posix() for file, path in paths.items()}
