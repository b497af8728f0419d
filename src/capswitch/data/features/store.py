"""Region features in one chunked HDF5 file, read an image at a time."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import atomic, check_header, damaged, format_header

_CHUNK_BYTES = 1 << 16
_BUFFER_BYTES = 1 << 24


class ImageFeatures(NamedTuple):
    id: str
    features: NDArray[np.float32]  # [regions, values]
    boxes: NDArray[np.float32]  # [regions, 4]
    tags: str | None = None  # the names of its objects


class _GuardedFile(io.FileIO):
    """Holds a write's error back until HDF5 is out of the way: on a full disk it would crash."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        content = memoryview(data).cast("B")
        unwritten = content
        try:
            while unwritten and not self.error:
                written = super().write(unwritten)
                unwritten = unwritten[written:]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(content)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def raise_held_error(self) -> None:
        if self.error:
            raise self.error

    def __exit__(self, *_: object) -> None:
        self.close()
        self.raise_held_error()


def as_stored(tensor: Any) -> NDArray[Any]:
    """Return a tensor as an array for the store, which is float16 if the tensor has 16 bits.

    NumPy has no bfloat16, but float16 holds its values, within float16's range.
    """
    if tensor.element_size() == 2:
        tensor = tensor.half()
    array: NDArray[Any] = tensor.cpu().numpy()
    return array


def check_features(image: str, features: NDArray[np.float32]) -> None:
    """Raise if the image has no regions, or a value that is not finite."""
    if len(features) == 0:
        raise CapswitchError(f"Image {image} has no regions. Remove it, or extract it again.")
    if not np.isfinite(features).all():
        raise CapswitchError(
            f"Image {image} has a feature that is NaN or infinite. Remove the image, or extract "
            "it again with precision: float32."
        )


def write_store(path: Path, images: Iterable[ImageFeatures], origin: Mapping[str, Any]) -> None:
    """Write a store in bounded memory. `origin` records the backbone and its preprocessing."""
    ids, tags = [], []
    offsets = [0]
    with atomic(path) as scratch, _GuardedFile(scratch, "w+") as raw, h5py.File(raw, "w") as file:
        buffered: list[ImageFeatures] = []
        for image in images:
            check_features(image.id, image.features)
            ids.append(image.id)
            tags.append(image.tags)
            offsets.append(offsets[-1] + len(image.features))
            buffered.append(image)
            if len(buffered) * image.features.nbytes >= _BUFFER_BYTES:
                _append(file, buffered)
                raw.raise_held_error()
                buffered = []
        if buffered:
            _append(file, buffered)
        file["ids"] = np.array([image.encode() for image in ids])
        if any(text is not None for text in tags):
            file["tags"] = np.array([(text or "").encode() for text in tags])
        file["offsets"] = np.array(offsets, dtype=np.int64)
        file.attrs.update(format_header("features") | {"origin": json.dumps(dict(origin))})


def _append(file: h5py.File, images: list[ImageFeatures]) -> None:
    """Add the images' regions to the datasets `features` and `boxes`, creating those if need be."""
    for name in ("features", "boxes"):
        arrays = [getattr(image, name) for image in images]
        dtype = "f2" if arrays[0].dtype == np.float16 else "f4"
        rows = np.concatenate(arrays, dtype=dtype)
        width = rows.shape[1]
        if name not in file:
            chunk = (max(1, _CHUNK_BYTES // (4 * width)), width)
            file.create_dataset(name, (0, width), dtype, maxshape=(None, width), chunks=chunk)
        file[name].resize(len(file[name]) + len(rows), axis=0)
        file[name][-len(rows) :] = rows


class FeatureStore:
    """Reads a store. All images' regions lie in one table, and `rows` has each image's slice."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.file = h5py.File(path, "r", locking=False)  # network file systems may not lock
        except OSError as error:
            raise damaged(path, error) from None
        check_header(dict(self.file.attrs), "features", path)
        self.origin: dict[str, Any] = json.loads(self.file.attrs["origin"])
        self.features = self.file["features"]
        self.boxes = self.file["boxes"]
        self.size: int = self.features.shape[1]  # values for each region
        offsets = self.file["offsets"][:].tolist()
        self.rows = {
            image.decode(): slice(offsets[number], offsets[number + 1])
            for number, image in enumerate(self.file["ids"][:])
        }

    @cached_property
    def tags(self) -> dict[str, str]:
        """Return the names of each image's objects by its id, or {} if the store has none."""
        if "tags" not in self.file:
            return {}
        texts = self.file["tags"][:]
        return {image: text.decode() for image, text in zip(self.rows, texts, strict=False)}

    def require(self, ids: Sequence[str]) -> None:
        """Raise unless the store has all these images."""
        if missing := [image for image in ids if image not in self.rows]:
            raise CapswitchError(f"{self.path} lacks {some(missing)}. Extract features again.")

    def read(self, image: str) -> NDArray[np.float32]:
        """Return an image's features, [regions, values]."""
        features: NDArray[np.float32] = self.features[self.rows[image]]
        check_features(image, features)
        return features

    def read_boxes(self, image: str) -> NDArray[np.float32]:
        """Return an image's boxes, [regions, 4]."""
        boxes: NDArray[np.float32] = self.boxes[self.rows[image]]
        return boxes

    def images(self) -> Iterator[ImageFeatures]:
        """Yield all that is stored of each image, in the order in which they were written."""
        for image in self.rows:
            yield ImageFeatures(
                image, self.read(image), self.read_boxes(image), self.tags.get(image)
            )
