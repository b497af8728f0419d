"""Greedy decoding and sampling. Neither suppresses any word."""

from collections.abc import Callable

import torch
from torch import Tensor

from capswitch.data.batches import Regions, Sentences
from capswitch.decoding.cursor import Cursor, Decoded
from capswitch.kinds import Positive
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier


def greedy(
    model: Captioner, regions: Regions, *, classifier: Classifier | None = None, max_steps: int = 20
) -> Decoded:
    cursor = Cursor(model, regions, classifier, width=1)
    return roll_out(cursor, lambda logits: logits.argmax(-1), model.vocabulary.end, max_steps)


def sample(
    model: Captioner,
    regions: Regions,
    count: int = 1,
    *,
    classifier: Classifier | None = None,
    max_steps: int = 20,
    temperature: Positive = 1.0,
) -> Decoded:
    cursor = Cursor(model, regions, classifier, width=count)
    choose = draw if temperature == 1 else lambda logits: draw(logits / temperature)
    return roll_out(cursor, choose, model.vocabulary.end, max_steps)


def draw(logits: Tensor) -> Tensor:
    """One token from each distribution: [..., vocabulary] -> [...]."""
    probabilities = logits.softmax(-1)
    if logits.device.type != "cpu":
        # A NaN would crash the device here, before the training loop could report it.
        return probabilities.nan_to_num(1.0).flatten(0, -2).multinomial(1).view(logits.shape[:-1])
    # `multinomial` draws a random number for every word, which is slow on a CPU.
    totals = probabilities.cumsum_(-1)
    mark = torch.rand_like(totals[..., -1:]) * totals[..., -1:]
    return torch.searchsorted(totals, mark, right=True).squeeze(-1).clamp_(max=logits.shape[-1] - 1)


@torch.no_grad()
def roll_out(
    cursor: Cursor, choose: Callable[[Tensor], Tensor], end: int, max_steps: int
) -> Decoded:
    tokens = cursor.tokens.new_full((*cursor.tokens.shape, max_steps), end)
    lengths = torch.zeros_like(cursor.tokens)
    sums = torch.zeros_like(cursor.tokens, dtype=torch.float32)
    live = torch.ones_like(cursor.tokens, dtype=torch.bool)
    for step in range(max_steps):
        log_probs = cursor.advance().log_softmax(-1)
        cursor.tokens = choose(log_probs).masked_fill(~live, end)
        chosen = log_probs.gather(-1, cursor.tokens[..., None]).squeeze(-1)
        tokens[..., step].index_copy_(0, cursor.images, cursor.tokens)
        lengths.index_add_(0, cursor.images, live.long())
        sums.index_add_(0, cursor.images, chosen.masked_fill(~live, 0))
        live = cursor.tokens != end
        (live,) = cursor.drop(~live.any(1), live)
        if len(live) == 0:
            break
    return Decoded(Sentences(tokens, lengths), sums)
