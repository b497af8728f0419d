"""The loss and the validation score of the models that match captions with images."""

import torch
from torch.nn.functional import cross_entropy

from capswitch.data.batches import Batch, Split
from capswitch.models.matching.retriever import MatchingModel
from capswitch.training.objective import Objective, Outcome

_POOL_SIZE = 200


class Contrastive(Objective[MatchingModel]):
    """Symmetric InfoNCE: within a batch, each caption must pick its image, and the reverse."""

    def __init__(self, *, temperature: float) -> None:
        self.temperature = temperature

    def __call__(self, model: MatchingModel, batch: Batch) -> Outcome:
        scores = model.all_pairs(batch.regions, batch.captions)
        logits = scores.float() / self.temperature  # [width, the caption's image, image]
        labels = torch.arange(logits.shape[-1], device=logits.device).expand(len(logits), -1)
        image_to_caption = cross_entropy(logits, labels)
        caption_to_image = cross_entropy(logits.mT, labels)
        return Outcome((image_to_caption + caption_to_image) / 2, {})


@torch.no_grad()
def pooled_recall(model: MatchingModel, split: Split) -> dict[str, float]:
    """Return the percentage of first references that pick their image from a pool of 200.

    To score all pairs of a split would take too long.
    """
    correct = 0
    for pool, regions in enumerate(split.in_order(_POOL_SIZE)):
        examples = split.examples[pool * _POOL_SIZE : (pool + 1) * _POOL_SIZE]
        captions = model.tokenize([example.tokenized[:1] for example in examples], split.device)
        predicted = model.all_pairs(regions, captions)[0].argmax(1).cpu()
        correct += int((predicted == torch.arange(len(predicted))).sum())
    return {"pooled_r_at_1": 100 * correct / len(split)}
