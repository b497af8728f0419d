"""Where each caption ranks its own image among all those of the split."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vectors = NDArray[np.float32]
DEPTHS = (1, 5, 10)
_BATCH_SIZE = 256


def unit(vectors: ArrayLike) -> Vectors:
    """In float32, whatever they came in: half precision would tie images that differ."""
    rows = np.asarray(vectors, dtype=np.float32)
    scaled: Vectors = rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


def own_ranks(
    captions: ArrayLike, images: ArrayLike, caption_of_image: ArrayLike
) -> tuple[NDArray[np.int64], Vectors]:
    """Each image's rank, from 0, for its own caption, and their cosine.

    `captions` are the distinct ones, so equal captions share one ranking. Tied images keep their
    order, so a tie earns nothing.
    """
    said, pictures, rows = unit(captions), unit(images), np.asarray(caption_of_image)
    places = np.arange(len(rows))
    ranks, own = np.zeros_like(places), np.zeros(len(rows), np.float32)
    for first in range(0, len(said), _BATCH_SIZE):
        similarities = said[first : first + _BATCH_SIZE] @ pictures.T
        described = places[(first <= rows) & (rows < first + _BATCH_SIZE)]
        for part in np.array_split(described, len(described) // _BATCH_SIZE + 1):
            scores = similarities[rows[part] - first]
            own[part] = scores[np.arange(len(part)), part]
            bar = own[part, None]
            ranks[part] = np.where(places < part[:, None], scores >= bar, scores > bar).sum(1)
    return ranks, own
