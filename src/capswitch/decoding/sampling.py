"""Greedy decoding, and sampling from all words or the likeliest. None suppresses any word."""

from collections.abc import Callable

import torch
from torch import Tensor

from capswitch.core.param_types import Count, Positive, Share
from capswitch.core.registry import decoder, sampler
from capswitch.data.batches import Regions, Sentences
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier


@decoder("greedy", version=1)
def greedy(
    model: Captioner, regions: Regions, *, classifier: Classifier | None = None, max_steps: int = 20
) -> Decoded:
    state = DecoderState(model, regions, classifier, width=1)
    return roll_out(state, lambda logits: logits.argmax(-1), model.vocabulary.end, max_steps)


@decoder("sample", version=1)
@sampler("temperature", label="temperature", version=1, select="human_curve")
def sample(
    model: Captioner,
    regions: Regions,
    count: int = 1,
    *,
    classifier: Classifier | None = None,
    max_steps: int = 20,
    temperature: Positive = 1.0,
) -> Decoded:
    state = DecoderState(model, regions, classifier, width=count)
    choose = draw if temperature == 1 else lambda logits: draw(logits / temperature)
    return roll_out(state, choose, model.vocabulary.end, max_steps)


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
    state: DecoderState, choose: Callable[[Tensor], Tensor], end: int, max_steps: int
) -> Decoded:
    tokens = state.tokens.new_full((*state.tokens.shape, max_steps), end)
    lengths = torch.zeros_like(state.tokens)
    sums = torch.zeros_like(state.tokens, dtype=torch.float32)
    live = torch.ones_like(state.tokens, dtype=torch.bool)
    for step in range(max_steps):
        log_probs = state.advance().log_softmax(-1)
        state.tokens = choose(log_probs).masked_fill(~live, end)
        chosen = log_probs.gather(-1, state.tokens[..., None]).squeeze(-1)
        tokens[..., step].index_copy_(0, state.images, state.tokens)
        lengths.index_add_(0, state.images, live.long())
        sums.index_add_(0, state.images, chosen.masked_fill(~live, 0))
        live = state.tokens != end
        (live,) = state.drop(~live.any(1), live)
        if len(live) == 0:
            break
    return Decoded(Sentences(tokens, lengths), sums)


@sampler("top_k", label="top-k", version=1, select="human_curve")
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

    state = DecoderState(model, regions, classifier, width=count)
    return roll_out(state, choose, model.vocabulary.end, max_steps)


@sampler("top_p", label="top-p", version=1, select="human_curve")
@sampler("nucleus", label="nucleus", version=1, single=True)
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

    state = DecoderState(model, regions, classifier, width=count)
    return roll_out(state, choose, model.vocabulary.end, max_steps)
