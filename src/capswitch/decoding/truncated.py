"""Sampling from the likeliest words only."""

import torch
from torch import Tensor

from capswitch.data.batches import Regions
from capswitch.decoding.cursor import Cursor, Decoded
from capswitch.decoding.sampling import draw, roll_out
from capswitch.kinds import Count, Share
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier


def top_k(
    model: Captioner,
    regions: Regions,
    count: int = 1,
    *,
    classifier: Classifier | None = None,
    max_steps: int = 20,
    k: Count = 5,
) -> Decoded:
    def choose(log_probs: Tensor) -> Tensor:
        kept, words = log_probs.topk(min(k, log_probs.shape[-1]))
        return words.gather(-1, draw(kept)[..., None]).squeeze(-1)

    cursor = Cursor(model, regions, classifier, width=count)
    return roll_out(cursor, choose, model.vocabulary.end, max_steps)


def top_p(
    model: Captioner,
    regions: Regions,
    count: int = 1,
    *,
    classifier: Classifier | None = None,
    max_steps: int = 20,
    p: Share = 0.95,
) -> Decoded:
    """Nucleus sampling: a word stays if those ranked above it sum to less than p."""

    def choose(log_probs: Tensor) -> Tensor:
        ranked, words = log_probs.sort(descending=True)
        outside = ranked.exp().cumsum(-1)[..., :-1] >= p
        ranked[..., 1:].masked_fill_(outside, -torch.inf)
        return words.gather(-1, draw(ranked)[..., None]).squeeze(-1)

    cursor = Cursor(model, regions, classifier, width=count)
    return roll_out(cursor, choose, model.vocabulary.end, max_steps)
