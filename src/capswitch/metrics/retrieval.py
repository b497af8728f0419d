"""R@K: how often a caption finds its own image among all those of the split."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, ImageTextModel, System, Unavailable

Vectors = NDArray[np.float32]
RECALL_KS = (1, 5, 10)  # the values of K
_BATCH_SIZE = 256


def normalize(vectors: ArrayLike) -> Vectors:
    """Return the vectors at unit length, in float32, as half precision would tie images."""
    rows = np.asarray(vectors, dtype=np.float32)
    scaled: Vectors = rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


def retrieval_ranks(
    captions: ArrayLike, images: ArrayLike, caption_of_image: ArrayLike
) -> tuple[NDArray[np.int64], Vectors]:
    """Return each image's rank, from 0, with its caption as the query, and their cosine.

    `captions` is [distinct captions, size], `images` is [images, size], and `caption_of_image` has
    each image's row in `captions`. So equal captions share one ranking. Tied images keep their
    order, so a tie earns nothing.
    """
    caption_vectors, image_vectors = normalize(captions), normalize(images)
    caption_rows = np.asarray(caption_of_image)
    all_images = np.arange(len(caption_rows))
    ranks = np.zeros_like(all_images)
    cosines = np.zeros(len(all_images), np.float32)
    for start in range(0, len(caption_vectors), _BATCH_SIZE):
        similarities = caption_vectors[start : start + _BATCH_SIZE] @ image_vectors.T
        batch_images = all_images[(start <= caption_rows) & (caption_rows < start + _BATCH_SIZE)]
        # Many images may share these captions, so they go in batches too.
        for targets in np.array_split(batch_images, len(batch_images) // _BATCH_SIZE + 1):
            scores = similarities[caption_rows[targets] - start]  # [targets, images]
            cosines[targets] = scores[np.arange(len(targets)), targets]
            target_scores = cosines[targets, None]
            wins_ties = all_images < targets[:, None]  # an earlier image ranks ahead in a tie
            is_ahead = np.where(wins_ties, scores >= target_scores, scores > target_scores)
            ranks[targets] = is_ahead.sum(1)
    return ranks, cosines


def recall_columns(
    evaluation: Evaluation, systems: Sequence[System], model: ImageTextModel, signature: str
) -> Iterator[Columns]:
    """Yield each system's R@K under `model`, and the mean cosine of a caption and its image."""
    paths = evaluation.images or [None] * len(evaluation.examples)
    image_vectors = normalize(model.embed_images(evaluation.ids, paths))
    for system in systems:
        distinct = list(dict.fromkeys(system.captions))
        row_of_caption = {caption: row for row, caption in enumerate(distinct)}
        caption_rows = [row_of_caption[caption] for caption in system.captions]
        ranks, cosines = retrieval_ranks(
            model.embed_captions(distinct), image_vectors, caption_rows
        )
        columns = {f"r_at_{k}": Column.mean(ranks < k, signature) for k in RECALL_KS}
        yield columns | {"cosine": Column.mean(cosines, signature)}


@metric(
    "retrieval",
    version=1,
    table="retrieval",
    gives={"r_at_1": "R@1", "r_at_5": "R@5", "r_at_10": "R@10"},
)
def retrieval(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield R@K by the study's retriever, or by the one that the user gives."""
    if evaluation.retriever is None:
        raise Unavailable("it needs a retriever. Give one with --retriever, or use judge.")
    name, model = evaluation.retriever
    return recall_columns(evaluation, systems, model, evaluation.signature(model=name))
