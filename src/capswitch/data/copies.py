"""Recognise copies of a picture, also after it was resized or saved in another format.

A short sketch of each picture's thumbnail finds candidates among any number of pictures. The
thumbnails themselves then tell a copy from a look-alike, such as another print on the same shirt.
"""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from capswitch.data.images import open_small

Floats = NDArray[np.float32]
SKETCH_SIZE = 64
_SIDE = 32
_COLOUR_BLOCK = 4  # JPEG keeps colour at a lower resolution than brightness
_DECODED_SIDE = 4 * _SIDE
_DETAIL_SIDE = 192
_NEIGHBOURS = 8
_FLAT = 2.0  # in grey levels. With less contrast, only the same bytes make a copy.
# How far copies may lie apart. The sketches of Flickr8k's pictures lie 0.35 apart or more.
_SKETCH_TOLERANCE = 0.25  # as a share of the picture's contrast
_EDGE_TOLERANCE = 0.35  # as a share of the strength of its edges
_DETAIL_TOLERANCE = 0.6  # likewise, of finer edges
_PIXEL_TOLERANCE = 36  # in grey levels, at any one place


@dataclass(frozen=True)
class Fingerprints:
    """Enough to recognise each picture, and too little to see it."""

    digests: NDArray[np.uint64]  # [pictures], of the file's bytes
    sketches: Floats  # [pictures, SKETCH_SIZE], about as far apart as the thumbnails are
    contrasts: Floats  # [pictures], the standard deviation of the thumbnail's brightness

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, rows: Sequence[int]) -> "Fingerprints":
        index = np.array(rows, dtype=np.int64)
        return Fingerprints(self.digests[index], self.sketches[index], self.contrasts[index])

    def plus(self, other: "Fingerprints") -> "Fingerprints":
        return Fingerprints(
            np.concatenate([self.digests, other.digests]),
            np.concatenate([self.sketches, other.sketches]),
            np.concatenate([self.contrasts, other.contrasts]),
        )


def fingerprints(paths: Sequence[Path | None], digests: Sequence[str]) -> Fingerprints:
    """Return a row for each picture. One without a path is known by its digest alone."""
    sketches = np.zeros((len(paths), SKETCH_SIZE), dtype=np.float32)
    contrasts = np.zeros(len(paths), dtype=np.float32)
    present = {row: path for row, path in enumerate(paths) if path}
    with ThreadPoolExecutor(4) as pool:
        for row, result in zip(present, pool.map(_sketch, present.values()), strict=True):
            sketches[row], contrasts[row] = result
    numbers = np.array([int(digest, 16) for digest in digests], dtype=np.uint64)
    return Fingerprints(numbers, sketches, contrasts)


def copy_groups(pictures: Fingerprints, paths: Sequence[Path | None]) -> list[int]:
    """Return a number for each picture, which it shares with its copies and with theirs."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    present = {row: path for row, path in enumerate(paths) if path}
    thumbnail = cache(lambda row: _thumbnail(present[row]))
    groups = DisjointSet(range(len(pictures)))
    for first, second in near_pairs(pictures, pictures, _SKETCH_TOLERANCE):
        if groups.connected(first, second):
            continue
        same_bytes = pictures.digests[first] == pictures.digests[second]
        if same_bytes or (
            _show_the_same(thumbnail(first), thumbnail(second))
            and _share_their_detail(present[first], present[second])
        ):
            groups.merge(first, second)
    return [groups[row] for row in range(len(pictures))]


def near_pairs(
    wanted: Fingerprints, among: Fingerprints, tolerance: float
) -> Iterator[tuple[int, int]]:
    """Yield rows of `wanted` and of `among` with one digest, or with sketches that lie close.

    A row of `wanted` gets its few nearest only. `tolerance` is a share of its contrast.
    """
    from scipy.spatial import KDTree

    row_of_digest = {digest: row for row, digest in enumerate(among.digests.tolist())}
    for row, digest in enumerate(wanted.digests.tolist()):
        if digest in row_of_digest:
            yield row, row_of_digest[digest]
    # One row for each digest, or many equal files would crowd a resized copy out.
    candidates = [row for row in row_of_digest.values() if among.contrasts[row] >= _FLAT]
    if not candidates:
        return
    tree = KDTree(among.sketches[candidates])
    for row in np.flatnonzero(wanted.contrasts >= _FLAT).tolist():
        reach = tolerance * wanted.contrasts[row]
        distances, found = tree.query(wanted.sketches[row], _NEIGHBOURS, distance_upper_bound=reach)
        for place in found[np.isfinite(distances)]:
            yield row, candidates[place]


def _thumbnail(path: Path) -> NDArray[np.uint8]:
    """Return [side, side, 3]: the brightness, and two channels of colour."""
    small = open_small(path, _DECODED_SIDE).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small.convert("YCbCr"))


def _sketch(path: Path) -> tuple[Floats, float]:
    """Return a random projection of the picture's thumbnail, and the thumbnail's contrast."""
    channels = _thumbnail(path).astype(np.int64)
    grey = channels[..., 0]
    blocks = _SIDE // _COLOUR_BLOCK
    colour = channels[..., 1:].reshape(blocks, _COLOUR_BLOCK, blocks, _COLOUR_BLOCK, 2)
    colour = colour.sum(axis=(1, 3)) // _COLOUR_BLOCK  # a block weighs as much as its pixels
    # In whole numbers, so that every machine gets the same sketch.
    values = np.concatenate([grey.ravel(), colour.ravel()])
    sketch = _random_signs(len(values)) @ values / np.sqrt(SKETCH_SIZE * grey.size)
    return sketch.astype(np.float32), float(grey.std())


@cache
def _random_signs(columns: int) -> NDArray[np.int64]:
    """Return the projection's matrix. It comes from a hash, as NumPy's generators may change."""
    noise = hashlib.shake_256(b"capswitch sketch").digest(SKETCH_SIZE * columns // 8)
    bits = np.unpackbits(np.frombuffer(noise, dtype=np.uint8)).astype(np.int64)
    return 2 * bits.reshape(SKETCH_SIZE, columns) - 1


def _show_the_same(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> bool:
    """Return whether two thumbnails have the same edges, and differ strongly nowhere."""
    difference = first.astype(np.float32) - second
    if np.abs(difference[..., 0]).max() > _PIXEL_TOLERANCE:
        return False
    edges = _edge_strength(first[..., 0].astype(np.float32))
    return _edge_strength(difference[..., 0]) <= _EDGE_TOLERANCE * edges


def _share_their_detail(first: Path, second: Path) -> bool:
    """Return whether finer edges agree too, as a thumbnail shows any line of text as one bar."""
    pictures = [open_small(path, 2 * _DETAIL_SIDE).convert("L") for path in (first, second)]
    width = min(_DETAIL_SIDE, *(max(picture.width // 3, _SIDE) for picture in pictures))
    height = min(_DETAIL_SIDE, *(max(picture.height // 3, _SIDE) for picture in pictures))
    small = (picture.resize((width, height), Image.Resampling.BILINEAR) for picture in pictures)
    one, other = (np.asarray(picture, dtype=np.float32) for picture in small)
    # Each direction alone, as lines of text share their upper and lower edges.
    for axis in (0, 1):
        error, edges = (np.linalg.norm(np.diff(grey, axis=axis)) for grey in (one - other, one))
        if error > _DETAIL_TOLERANCE * max(float(edges), _edge_strength(one) / 4):
            return False
    return True


def _edge_strength(grey: Floats) -> float:
    down, across = np.diff(grey, axis=0), np.diff(grey, axis=1)
    return float(np.hypot(np.linalg.norm(down), np.linalg.norm(across)))
