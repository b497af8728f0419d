"""Batched beam search, with the conventions of the first paper's code."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from capswitch.core.devices import send
from capswitch.core.param_types import Count, Weight
from capswitch.core.registry import decoder
from capswitch.data.batches import Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier

_SUPPRESSION = 1000.0
_BLOCK = 128


@decoder("beam", version=1)
@torch.no_grad()
def beam_search(
    model: Captioner,
    regions: Regions,
    count: int = 1,
    bonuses: Tensor | None = None,
    *,
    classifier: Classifier | None = None,
    max_steps: int = 20,
    beam_size: Count = 5,
    length_penalty: Literal["none", "average", "wu"] = "none",
    length_alpha: Weight = 1.0,
    suppress_unknown: bool = True,
    ban_bad_endings: bool = False,
) -> Decoded:
    """Each image's best `count` captions, best first. Where there are fewer, the rest score -inf.

    A caption that ends leaves the beam, and the live ones refill it. `bonuses` are
    [images, vocabulary]: each is added to a caption's sum when it first has that token.
    """
    vocabulary = model.vocabulary
    state = DecoderState(model, regions, classifier, width=1)
    divisor = _length_divisor(length_penalty, length_alpha)
    best = Best(state, count, vocabulary.end, max_steps)
    cannot_end = _bad_ending_mask(vocabulary, state.device) if ban_bad_endings else None
    sums = torch.zeros_like(state.tokens, dtype=torch.float32)  # [images, beams]
    history = state.tokens[..., None][..., :0]  # [images, beams, steps so far]
    for length in range(1, max_steps + 1):
        log_probs = state.advance().log_softmax(-1)
        if bonuses is not None:
            repeated = log_probs.gather(-1, history)
            log_probs.add_(bonuses[state.images, None]).scatter_(-1, history, repeated)
        if suppress_unknown:
            suppress(log_probs, vocabulary.unknown)
        if cannot_end is not None:
            log_probs[..., vocabulary.end].masked_fill_(cannot_end[state.tokens], -torch.inf)
        extended = log_probs.add_(sums[..., None]).flatten(1)
        sums, choices = largest(extended, min(beam_size, extended.shape[1]))
        parents, tokens = choices // len(vocabulary), choices % len(vocabulary)
        history = torch.cat([history.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)
        state.follow(parents)
        state.tokens = tokens
        ended = (tokens == vocabulary.end) | (length == max_steps)
        to_beat = best.offer(history, sums.masked_fill(~ended, -torch.inf), divisor(length))
        sums = sums.masked_fill(ended, -torch.inf)
        # Bonuses aside, a sum only falls, so this is the most that a live caption can still score.
        sums, history = state.drop(sums.amax(1) / divisor(max_steps) <= to_beat, sums, history)
        if len(sums) == 0:
            break
    return Decoded(Sentences(best.tokens, best.lengths), best.sums)


def largest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row. A CPU takes maxima far faster, and these show which blocks to search."""
    (rows, size), blocks = values.shape, values.shape[1] // _BLOCK
    if not values.is_cpu or blocks < 4 * count:
        return values.topk(count)
    maxima = values[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(-1)
    within = maxima.topk(count).indices[..., None] * _BLOCK + torch.arange(_BLOCK)
    rest = torch.arange(blocks * _BLOCK, size).expand(rows, -1)
    places = torch.cat([within.flatten(1), rest], 1)
    best, found = values.gather(1, places).topk(count)
    return best, places.gather(1, found)


def suppress(log_probs: Tensor, word: int | None) -> Tensor:
    if word is not None:
        log_probs[..., word] -= _SUPPRESSION
    return log_probs


class Best:
    """The best finished captions of each image so far."""

    def __init__(self, state: DecoderState, count: int, end: int, max_steps: int) -> None:
        self.state, self.end = state, end
        self.tokens = state.images.new_full((len(state.images), count, max_steps), end)
        self.lengths = torch.zeros_like(self.tokens[..., 0])
        self.sums = torch.full_like(self.lengths, -torch.inf, dtype=torch.float32)
        self.scores = self.sums.clone()

    def offer(self, history: Tensor, sums: Tensor, divisor: float) -> Tensor:
        """Keep the captions that beat a kept one, and return the scores to beat now."""
        images, length = self.state.images, history.shape[-1]
        _, count, steps = self.tokens.shape
        scores = torch.cat([self.scores[images], sums / divisor], 1)
        order = scores.argsort(dim=1, descending=True, stable=True)[:, :count]
        self.scores[images] = scores.gather(1, order)
        self.sums[images] = torch.cat([self.sums[images], sums], 1).gather(1, order)
        lengths = torch.cat([self.lengths[images], torch.full_like(history[..., 0], length)], 1)
        self.lengths[images] = lengths.gather(1, order)
        padded = torch.nn.functional.pad(history, (0, steps - length), value=self.end)
        tokens = torch.cat([self.tokens[images], padded], 1)
        self.tokens[images] = tokens.take_along_dim(order[..., None], 1)
        return self.scores[images, -1]


def _length_divisor(penalty: str, alpha: float) -> Callable[[int], float]:
    divisors: dict[str, Callable[[int], float]] = {
        "none": lambda _: 1.0,
        "average": float,
        "wu": lambda length: ((5 + length) / 6) ** alpha,
    }
    return divisors[penalty]


def _bad_ending_mask(vocabulary: Vocabulary, device: torch.device) -> Tensor:
    mask = torch.zeros(len(vocabulary), dtype=torch.bool)
    mask[[vocabulary.ids[word] for word in BAD_ENDINGS & vocabulary.ids.keys()]] = True
    return send(mask, device)
