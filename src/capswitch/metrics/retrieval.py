"""R@K: how often a caption finds its own image among all those of the split."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, ImageTextModel, System, Unavailable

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


def recalls(
    evaluation: Evaluation, systems: Sequence[System], model: ImageTextModel, signature: str
) -> Iterator[Columns]:
    paths = evaluation.images or [None] * len(evaluation.examples)
    images = unit(model.embed_images(evaluation.ids, paths))
    for system in systems:
        distinct = {caption: n for n, caption in enumerate(dict.fromkeys(system.captions))}
        embedded = model.embed_captions(list(distinct))
        ranks, cosines = own_ranks(embedded, images, [distinct[each] for each in system.captions])
        columns = {f"r_at_{depth}": Column.mean(ranks < depth, signature) for depth in DEPTHS}
        yield columns | {"cosine": Column.mean(cosines, signature)}


@metric(
    "retrieval",
    version=1,
    table="retrieval",
    gives={"r_at_1": "R@1", "r_at_5": "R@5", "r_at_10": "R@10"},
)
def retrieval(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    if evaluation.retriever is None:
        raise Unavailable("it needs a study's retriever. Outside a study, use judge.")
    name, model = evaluation.retriever
    return recalls(evaluation, systems, model, evaluation.signature(model=name))
