"""Whether captions tell look-alikes apart: R@1 within bags, as in TrueMatch (Gaur et al. 2024)."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from capswitch.core.digests import digest_of
from capswitch.core.registry import metric
from capswitch.decoding.look_alikes import group_look_alikes
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable
from capswitch.metrics.image_text import PretrainedImageText
from capswitch.metrics.retrieval import Vectors, retrieval_ranks

BAG_SIZE = 5


def find_bags(image_vectors: Vectors) -> list[list[int]]:
    """Return disjoint bags of similar images, all of one size, as rows of `image_vectors`.

    Of exact copies only the first is used, as no caption could tell them apart.
    """
    # Sorted, so the bags do not depend on the images' order.
    distinct, rows = np.unique(image_vectors, axis=0, return_index=True)
    groups = group_look_alikes(torch.from_numpy(distinct), BAG_SIZE)
    size = max(map(len, groups))  # less than BAG_SIZE only among very few images
    if size < 2:
        raise Unavailable("it needs two or more different pictures.")
    return [rows[group].tolist() for group in groups if len(group) == size]


def count_found(captions: Sequence[str], caption_vectors: Vectors, image_vectors: Vectors) -> int:
    """Return how many of a bag's captions rank their own image first. All are in one order."""
    first_rows = [captions.index(caption) for caption in captions]  # equal captions rank alike
    ranks, _ = retrieval_ranks(caption_vectors, image_vectors, first_rows)
    return int((ranks == 0).sum())


def repeats(captions: Sequence[str]) -> list[float]:
    """Return each caption's share of the repeats: n equal captions hold n - 1 between them.

    To let the first go free would make the paired test depend on the images' order.
    """
    counts = Counter(captions)
    return [1 - 1 / counts[text] for text in captions]


@metric(
    "bags",
    version=1,
    slow=True,
    reads=("judge_model",),
    table="retrieval",
    gives={"bag_r_at_1": "Bag R@1", "duplicates": "Duplicates %"},
)
def bags(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield the judge's R@1 within bags of look-alikes, and the share of repeated captions."""
    model = PretrainedImageText(evaluation, "judge_model")
    ids = evaluation.ids
    image_vectors = model.embed_images(ids, evaluation.images or [])
    all_bags = evaluation.bags or find_bags(image_vectors)
    signature = evaluation.signature(model=model.label, bags=_describe(all_bags, ids))
    text_signature = evaluation.signature(tok=evaluation.tokenizer)
    for system in systems:
        caption_vectors = model.embed_captions(system.captions)
        # A row for each bag, so intervals resample whole bags: a bag's images compete.
        statistics = []
        for bag in all_bags:
            captions = [system.captions[image] for image in bag]
            found = count_found(captions, caption_vectors[bag], image_vectors[bag])
            statistics.append([100 * found, len(bag)])
        recall = Column.of("ratio", statistics, signature)
        if len(all_bags) == 1:  # resampling one bag would give an interval of no width
            recall = Column(recall.value, signature)
        duplicates = Column.mean(repeats(system.words), text_signature)
        yield {"bag_r_at_1": recall, "duplicates": duplicates}


def _describe(all_bags: Sequence[Sequence[int]], ids: Sequence[str]) -> str:
    """Return the number of bags, their sizes and a digest of their images: '200x5@1a2b3c4d'."""
    sizes = ",".join(map(str, sorted({len(bag) for bag in all_bags})))
    members = sorted(sorted(ids[image] for image in bag) for bag in all_bags)
    return f"{len(all_bags)}x{sizes}@{digest_of(members)[:8]}"
