"""Within a batch, each caption picks its image, and the reverse."""

import torch
from torch.nn.functional import cross_entropy

from capswitch.data.batches import Batch, Split
from capswitch.models.matching.retriever import MatchingModel
from capswitch.training.objective import Objective, Outcome

_POOL = 200


class Contrastive(Objective[MatchingModel]):
    def __init__(self, *, temperature: float) -> None:
        self.temperature = temperature

    def __call__(self, model: MatchingModel, batch: Batch) -> Outcome:
        scores = model.all_pairs(batch.regions, batch.captions).float() / self.temperature
        own = torch.arange(scores.shape[-1], device=scores.device).expand(len(scores), -1)
        return Outcome((cross_entropy(scores, own) + cross_entropy(scores.mT, own)) / 2, {})


@torch.no_grad()
def pooled_recall(model: MatchingModel, split: Split) -> dict[str, float]:
    """R@1 of each image's first reference among 200 images: all pairs of a split would be dear."""
    found = 0
    for number, regions in enumerate(split.in_order(_POOL)):
        examples = split.examples[number * _POOL : (number + 1) * _POOL]
        captions = model.read([example.tokenized[:1] for example in examples], split.device)
        chosen = model.all_pairs(regions, captions)[0].argmax(1).cpu()
        found += int((chosen == torch.arange(len(chosen))).sum())
    return {"pooled_r_at_1": 100 * found / len(split)}
