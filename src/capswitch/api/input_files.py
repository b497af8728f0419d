"""List the pictures and feature files that a user asks to have captioned."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from capswitch.core.errors import CapswitchError
from capswitch.data.features.files import (
    ARRAY_SUFFIXES,
    read_array,
)
from capswitch.data.images import open_image
from capswitch.data.names import is_image_name
from capswitch.data.readers.source import files_below


def expanded(given: Any) -> Iterator[Any]:
    """One item or many. A folder stands for the images and feature files below it, by name."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if not os.path.lexists(path):
            raise CapswitchError(f"{path} does not exist. Check the path.")
        names = files_below(path) if path.is_dir() else []
        found = [path / n for n in names if is_image_name(n) or n.lower().endswith(ARRAY_SUFFIXES)]
        if path.is_dir() and not found:
            raise CapswitchError(f"{path} holds no images or feature files. Check the path.")
        yield from found or [path]
    elif isinstance(given, Image.Image) or (hasattr(given, "shape") and len(given.shape) < 4):
        yield given
    elif hasattr(given, "__iter__") and not isinstance(given, bytes):
        for item in given:
            yield from expanded(item)
    else:
        raise CapswitchError(
            f"A {type(given).__name__} is no path, PIL image or array. Give those."
        )


def readable(files: Sequence[Path], warn: Callable[[str], None]) -> list[Path]:
    kept = []
    for file in files:
        try:
            (read_array if file.suffix.lower() in ARRAY_SUFFIXES else open_image)(file)
            kept.append(file)
        except (CapswitchError, OSError) as error:
            warn(f"Left out: {error}")
    if not kept:
        raise CapswitchError("None of the inputs can be read. Check them.")
    return kept


def image_ids(files: Sequence[Path]) -> dict[Path, str]:
    """Their names without suffix. If two are the same, their paths below the common folder."""
    paths = {file: Path(os.path.abspath(file)) for file in files}
    if len({path.stem for path in paths.values()}) == len(set(paths.values())):
        return {file: file.stem for file in files}
    common = os.path.commonpath([path.parent for path in paths.values()])
    return {file: path.relative_to(common).as_posix() for file, path in paths.items()}
