"""R@K: how often a caption finds its own image among all those of the split."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capswitch.data.batches import Forced, Sentences
from capswitch.metrics.evaluation import Evaluation, Scorer
from capswitch.models.retriever import Retriever

_BATCH_SIZE = 256


def recalls(captions: Tensor, images: Tensor, caption_of_image: Tensor) -> dict[str, float]:
    """Embeddings of the distinct captions and of the images, and which caption each image has.

    Equal captions share one ranking, and tied images keep their order, so a tie earns nothing.
    """
    similarities = (captions.float() @ images.float().T).cpu()
    places = torch.arange(len(images))
    ranks = []
    for own in places.split(_BATCH_SIZE):
        scores = similarities[caption_of_image[own]]
        own_scores = scores.gather(1, own[:, None])
        ahead = torch.where(places < own[:, None], scores >= own_scores, scores > own_scores)
        ranks.append(ahead.sum(1))
    rank = torch.cat(ranks)
    return {f"r_at_{k}": 100 * int((rank < k).sum()) / len(rank) for k in (1, 5, 10)}


def retrieval_scorer(evaluation: Evaluation) -> Scorer:
    retriever, split = evaluation.retriever.eval(), evaluation.split
    with torch.no_grad():
        images = torch.cat([retriever.embed_images(each) for each in split.in_order(_BATCH_SIZE)])

    def score(captions: Sequence[str]) -> dict[str, float]:
        distinct = {caption: place for place, caption in enumerate(dict.fromkeys(captions))}
        embedded = _embed(retriever, list(distinct), split.device)
        return recalls(embedded, images, torch.tensor([distinct[each] for each in captions]))

    return score


@torch.no_grad()
def _embed(retriever: Retriever, captions: list[str], device: torch.device) -> Tensor:
    vocabulary = retriever.vocabulary
    encoded = [[[*vocabulary.encode(caption), vocabulary.end]] for caption in captions]
    padded = (
        Sentences.pad(encoded[first : first + _BATCH_SIZE])
        for first in range(0, len(encoded), _BATCH_SIZE)
    )
    forced = (Forced.of(sentences, vocabulary.start, device) for sentences in padded)
    return torch.cat([retriever.embed_captions(each)[:, 0] for each in forced])
