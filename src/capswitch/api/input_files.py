"""List the pictures and feature files that a user asks to have captioned."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from capswitch.core.errors import CapswitchError, some
from capswitch.core.progress import say
from capswitch.data.features.files import ARRAY_SUFFIXES
from capswitch.data.images import has_image_header
from capswitch.data.names import converted_originals, has_unreadable_format, is_image_name
from capswitch.data.readers.source import files_below


def expand_inputs(given: Any, with_unreadable: bool = False) -> Iterator[Any]:
    """Yield each item, and for a folder the pictures and feature files below it, by name.

    A folder's pictures of unreadable formats are refused at once, unless they are to be yielded.
    """
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if not os.path.lexists(path):
            raise CapswitchError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            yield from _inputs_below(path, with_unreadable)
        else:
            yield path
    elif isinstance(given, Image.Image) or (hasattr(given, "shape") and len(given.shape) < 4):
        yield given
    elif hasattr(given, "__iter__") and not isinstance(given, bytes):
        for item in given:
            yield from expand_inputs(item, with_unreadable)
    else:
        raise CapswitchError(
            f"A {type(given).__name__} is no path, PIL image or array. Give those."
        )


def _inputs_below(folder: Path, with_unreadable: bool) -> list[Path]:
    """Return the pictures and feature files at any depth, or raise if there are none."""
    files = [folder / name for name in files_below(folder)]
    files = without_originals([file for file in files if _is_input(file)])
    if not files:
        raise CapswitchError(f"{folder} holds no images or feature files. Check the path.")
    unreadable = [file for file in files if has_unreadable_format(file.name)]
    if unreadable and not with_unreadable:
        raise CapswitchError(
            f"capswitch does not read the format of {some(unreadable)}. Convert each to JPEG or "
            "PNG."
        )
    return files


def is_feature_file(item: Any) -> bool:
    return isinstance(item, Path) and item.suffix.lower() in ARRAY_SUFFIXES


def _is_input(file: Path) -> bool:
    return is_feature_file(file) or is_image_name(file.name) or has_image_header(file)


def without_originals(files: Sequence[Path]) -> list[Path]:
    """Return the files less those, such as RAW files, that have a readable copy among them."""
    originals = converted_originals([str(file) for file in files])
    if originals:
        say(f"Read from the picture of the same name beside it: {some(sorted(originals))}.")
    return [file for file in files if str(file) not in originals]


def file_stamp(file: Path) -> str:
    """Return what tells a file from a later one of its name, or '' if there is no such file."""
    try:
        status = file.stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def image_ids(files: Sequence[str]) -> list[str]:
    """Return each file's stem or, if two are the same, its path below the common folder."""
    paths = [os.path.abspath(file) for file in files]
    stems = [Path(path).stem for path in paths]
    if len(set(stems)) == len(set(paths)):
        return stems
    common = os.path.commonpath([os.path.dirname(path) for path in paths])
    return [os.path.relpath(path, common) for path in paths]
