"""Copy a user's features into our store, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capswitch.core.errors import CapswitchError, some
from capswitch.core.progress import progress_bar
from capswitch.data.features.disk import require_room
from capswitch.data.features.files import (
    Index,
    Stored,
    as_regions,
    channels_last,
    index_of,
    tags_of,
)
from capswitch.data.features.store import ImageFeatures, write_store
from capswitch.data.images import image_size
from capswitch.data.names import Names, stem

_SAMPLED_FOR_SIZE = 50


def matched(
    files: Mapping[str, str], path: Path, read: Callable[[Path], Index] = index_of
) -> Index:
    """By image id. Features are stored under an image's id, or under its file's name."""
    index = read(path)
    names = Names(index)
    # One spelling for all images: Flickr's running ids could collide with names otherwise.
    attempts = [
        {image: names.find(key) for image, key in zip(files, keys, strict=True)}
        for keys in (files, map(stem, files.values()))
    ]
    found = max(attempts, key=lambda each: sum(len(keys) == 1 for keys in each.values()))
    if lacking := [image for image, keys in found.items() if len(keys) != 1]:
        raise CapswitchError(
            f"{path} lacks {len(lacking):,} of {len(files):,} images: {some(lacking)}. It has "
            f"{some(index, 3)}. Store each under its image's id, or its file's name."
        )
    uses = Counter(keys[0] for keys in found.values())
    if sharing := [image for image, keys in found.items() if uses[keys[0]] > 1]:
        raise CapswitchError(
            f"{path} has one entry for several images: {some(sharing)}. Give each image a file "
            "name of its own."
        )
    return {image: index[keys[0]] for image, keys in found.items()}


def store_bytes(index: Index) -> int:
    """Estimated from some of the images."""
    sample = list(index.values())[:: max(1, len(index) // _SAMPLED_FOR_SIZE)]
    return 4 * len(index) * sum(load().values.size for load in sample) // len(sample)


def import_features(
    files: Mapping[str, str],
    features: Path,
    boxes: Path | None,
    pictures: Mapping[str, Path],
    store: Path,
    origin: Mapping[str, Any],
    tags: Path | None = None,
) -> None:
    """`files` are the images' file names by id. `pictures` give sizes to boxes in pixels."""
    index, box_index = matched(files, features), matched(files, boxes) if boxes else {}
    tag_index = matched(files, tags, tags_of) if tags else {}
    require_room(store.parent, store_bytes(index))

    def images() -> Iterator[ImageFeatures]:
        width = None
        with progress_bar("features", len(index), unit="image") as bar:
            for image, load in index.items():
                stored = load()
                values = as_regions(stored.values, f"{features}, image {image}")
                if values.shape[1] != (width := width or values.shape[1]):
                    raise CapswitchError(
                        f"{features}: image {image} has {values.shape[1]} values for a region, and "
                        f"others have {width}. Take all from one model."
                    )
                if box_index:
                    stored = stored._replace(boxes=box_index[image]().values)
                sized = with_size(stored, pictures.get(image))
                names = (tag_index[image]() if tag_index else stored).tags
                yield ImageFeatures(image, values, box_shares(sized, len(values), image), names)
                bar.update()

    write_store(store, images(), origin)


def with_size(stored: Stored, picture: Path | None = None) -> Stored:
    """Return the features with the size that their boxes are measured against.

    Boxes in pixels need the picture's size. Without the picture, the extent of the boxes serves,
    both in training and in captioning. That keeps their ratios, which `object_relation` reads.
    """
    if stored.boxes is None or stored.size is not None or not stored.boxes.size:
        return stored
    extent = stored.boxes.reshape(-1, stored.boxes.shape[-1]).max(0)[-2:]
    if extent.max() <= 1:
        return stored._replace(size=(1, 1))
    return stored._replace(size=image_size(picture) if picture else (extent[0], extent[-1]))


def box_shares(stored: Stored, regions: int, image: str) -> NDArray[np.float32]:
    """Boxes as shares of the picture. Without any, a grid has its cells, and others the whole."""
    if stored.boxes is None or stored.size is None:
        shape = channels_last(stored.values).shape
        rows, columns = shape[:2] if len(shape) == 3 else (1, 1)
        cells = [(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)]
        boxes, size = np.resize(np.array(cells), (regions, 4)), (float(columns), float(rows))
    else:
        boxes, size = stored.boxes, stored.size
    if boxes.shape != (regions, 4) or not np.isfinite(boxes).all() or min(size) <= 0:
        raise CapswitchError(
            f"Image {image} has {regions} regions, but boxes of shape {boxes.shape} in a picture "
            f"of size {size}. Give x1, y1, x2, y2 for each region."
        )
    return np.array(boxes / (*size, *size), dtype=np.float32).clip(0, 1)
