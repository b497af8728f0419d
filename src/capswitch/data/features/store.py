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
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error

    def __exit__(self, *_: object) -> None:
        self.close()
        self.check()


def as_stored(rows: Any) -> NDArray[Any]:
    """Of a tensor. NumPy has no bfloat16, but float16 holds its values, within its own range."""
    values: NDArray[Any] = (rows.half() if rows.element_size() == 2 else rows).cpu().numpy()
    return values


def check_features(image: str, features: NDArray[np.float32]) -> None:
    if len(features) == 0:
        raise CapswitchError(f"Image {image} has no regions. Remove it, or extract it again.")
    if not np.isfinite(features).all():
        raise CapswitchError(
            f"Image {image} has a feature that is NaN or infinite. Remove the image, or extract "
            "it again with precision: float32."
        )


def write_store(path: Path, images: Iterable[ImageFeatures], origin: Mapping[str, Any]) -> None:
    """Write in bounded memory. `origin` records the backbone and its preprocessing."""
    ids, tags, offsets = [], [], [0]
    with atomic(path) as scratch, _GuardedFile(scratch, "w+") as raw, h5py.File(raw, "w") as file:
        waiting: list[ImageFeatures] = []
        for image in images:
            check_features(image.id, image.features)
            ids.append(image.id)
            tags.append(image.tags)
            offsets.append(offsets[-1] + len(image.features))
            waiting.append(image)
            if len(waiting) * image.features.nbytes >= _BUFFER_BYTES:
                _append(file, waiting)
                raw.check()
                waiting = []
        if waiting:
            _append(file, waiting)
        file["ids"] = np.array([image.encode() for image in ids])
        if any(each is not None for each in tags):
            file["tags"] = np.array([(each or "").encode() for each in tags])
        file["offsets"] = np.array(offsets, dtype=np.int64)
        file.attrs.update(format_header("features") | {"origin": json.dumps(dict(origin))})


def _append(file: h5py.File, images: list[ImageFeatures]) -> None:
    for name in ("features", "boxes"):
        kind = "f2" if getattr(images[0], name).dtype == np.float16 else "f4"
        rows = np.concatenate([getattr(image, name) for image in images], dtype=kind)
        width = rows.shape[1]
        if name not in file:
            chunk = (max(1, _CHUNK_BYTES // (4 * width)), width)
            file.create_dataset(name, (0, width), kind, maxshape=(None, width), chunks=chunk)
        file[name].resize(len(file[name]) + len(rows), axis=0)
        file[name][-len(rows) :] = rows


class FeatureStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.file = h5py.File(path, "r", locking=False)  # network file systems may not lock
        except OSError as error:
            raise damaged(path, error) from None
        check_header(dict(self.file.attrs), "features", path)
        self.origin: dict[str, Any] = json.loads(self.file.attrs["origin"])
        self.features, self.boxes = self.file["features"], self.file["boxes"]
        self.size: int = self.features.shape[1]
        offsets = self.file["offsets"][:].tolist()
        self.rows = {
            image.decode(): slice(offsets[number], offsets[number + 1])
            for number, image in enumerate(self.file["ids"][:])
        }

    @cached_property
    def tags(self) -> dict[str, str]:
        """By image. Empty if the features came without."""
        stored = self.file["tags"][:] if "tags" in self.file else ()
        return {image: text.decode() for image, text in zip(self.rows, stored, strict=False)}

    def require(self, ids: Sequence[str]) -> None:
        if missing := [image for image in ids if image not in self.rows]:
            raise CapswitchError(f"{self.path} lacks {some(missing)}. Extract features again.")

    def read(self, image: str) -> NDArray[np.float32]:
        features: NDArray[np.float32] = self.features[self.rows[image]]
        check_features(image, features)
        return features

    def read_boxes(self, image: str) -> NDArray[np.float32]:
        boxes: NDArray[np.float32] = self.boxes[self.rows[image]]
        return boxes

    def images(self) -> Iterator[ImageFeatures]:
        """Yield all that is stored of each image, in the order in which they were written."""
        for image in self.rows:
            yield ImageFeatures(
                image, self.read(image), self.read_boxes(image), self.tags.get(image)
            )
