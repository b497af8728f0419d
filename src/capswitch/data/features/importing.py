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
    FeatureEntry,
    Index,
    as_regions,
    channels_last,
    index_of,
    tags_of,
)
from capswitch.data.features.store import ImageFeatures, write_store
from capswitch.data.images import image_size
from capswitch.data.names import Names, stem

_SAMPLED_FOR_SIZE = 50


def index_by_image(
    files: Mapping[str, str], path: Path, read: Callable[[Path], Index] = index_of
) -> Index:
    """Return the loader of each image's entry in `path`, by image id.

    `files` has the images' file names by id. An entry may lie under the id or the file's name.
    """
    index = read(path)
    names = Names(index)
    by_id = {image: names.find(image) for image in files}
    by_file_name = {image: names.find(stem(file)) for image, file in files.items()}
    # One spelling for all images: Flickr's running ids could collide with names otherwise.
    matches = max(by_id, by_file_name, key=_count_unambiguous)
    if unmatched := [image for image, keys in matches.items() if len(keys) != 1]:
        raise CapswitchError(
            f"{path} lacks {len(unmatched):,} of {len(files):,} images: {some(unmatched)}. It has "
            f"{some(index, 3)}. Store each under its image's id, or its file's name."
        )
    key_of = {image: keys[0] for image, keys in matches.items()}
    uses = Counter(key_of.values())
    if sharing := [image for image, key in key_of.items() if uses[key] > 1]:
        raise CapswitchError(
            f"{path} has one entry for several images: {some(sharing)}. Give each image a file "
            "name of its own."
        )
    return {image: index[key] for image, key in key_of.items()}


def _count_unambiguous(matches: Mapping[str, list[str]]) -> int:
    return sum(len(keys) == 1 for keys in matches.values())


def store_bytes(index: Index) -> int:
    """Return the size that a store of these features would have, estimated from some images."""
    stride = max(1, len(index) // _SAMPLED_FOR_SIZE)
    sample = list(index.values())[::stride]
    sampled_bytes = 4 * sum(load().values.size for load in sample)  # in float32
    return len(index) * sampled_bytes // len(sample)


def import_features(
    files: Mapping[str, str],
    features: Path,
    boxes: Path | None,
    pictures: Mapping[str, Path],
    store: Path,
    origin: Mapping[str, Any],
    tags: Path | None = None,
) -> None:
    """Write a store from the user's files of features, boxes and tags.

    `files` has the images' file names by id. `pictures` give sizes to boxes that are in pixels.
    """
    index = index_by_image(files, features)
    box_index = index_by_image(files, boxes) if boxes else {}
    tag_index = index_by_image(files, tags, tags_of) if tags else {}
    require_room(store.parent, store_bytes(index))

    def images() -> Iterator[ImageFeatures]:
        width = None
        with progress_bar("features", len(index), unit="image") as bar:
            for image, load in index.items():
                entry = load()
                values = as_regions(entry.values, f"{features}, image {image}")
                if width is None:
                    width = values.shape[1]
                if values.shape[1] != width:
                    raise CapswitchError(
                        f"{features}: image {image} has {values.shape[1]} values for a region, and "
                        f"others have {width}. Take all from one model."
                    )
                if box_index:
                    entry = entry._replace(boxes=box_index[image]().values)
                entry = with_size(entry, pictures.get(image))
                image_tags = tag_index[image]().tags if tag_index else entry.tags
                image_boxes = box_shares(entry, len(values), image)
                yield ImageFeatures(image, values, image_boxes, image_tags)
                bar.update()

    write_store(store, images(), origin)


def with_size(entry: FeatureEntry, picture: Path | None = None) -> FeatureEntry:
    """Return the features with the size that their boxes are measured against.

    Boxes in pixels need the picture's size. Without the picture, the extent of the boxes serves,
    both in training and in captioning. That keeps their ratios, which `object_relation` reads.
    """
    if entry.boxes is None or entry.size is not None or not entry.boxes.size:
        return entry
    extent = entry.boxes.reshape(-1, entry.boxes.shape[-1]).max(0)[-2:]  # the largest x2 and y2
    if extent.max() <= 1:
        return entry._replace(size=(1, 1))
    return entry._replace(size=image_size(picture) if picture else (extent[0], extent[-1]))


def box_shares(entry: FeatureEntry, regions: int, image: str) -> NDArray[np.float32]:
    """Return the boxes, [regions, 4], as shares of the picture's width and height.

    Without boxes, a grid's regions get their cells, and any others the whole picture.
    """
    if entry.boxes is None or entry.size is None:
        shape = channels_last(entry.values).shape
        rows, columns = shape[:2] if len(shape) == 3 else (1, 1)
        cells = [(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)]
        boxes = np.resize(np.array(cells), (regions, 4))
        size = (float(columns), float(rows))
    else:
        boxes, size = entry.boxes, entry.size
    if boxes.shape != (regions, 4) or not np.isfinite(boxes).all() or min(size) <= 0:
        raise CapswitchError(
            f"Image {image} has {regions} regions, but boxes of shape {boxes.shape} in a picture "
            f"of size {size}. Give x1, y1, x2, y2 for each region."
        )
    return np.array(boxes / (*size, *size), dtype=np.float32).clip(0, 1)
