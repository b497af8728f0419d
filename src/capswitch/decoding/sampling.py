"""Greedy decoding, and sampling from all words or the likeliest. None suppresses any word."""

from collections.abc import Callable

import torch
from torch import Tensor

from capswitch.core.param_types import Count, Positive, Share
from capswitch.core.registry import decoder, sampler
from capswitch.data.batches import Regions, Sentences
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.decoding.stutter import suppress_stutters
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier


@decoder("greedy", version=1)
def greedy(
    model: Captioner, regions: Regions, *, classifier: Classifier | None = None, max_steps: int = 20
) -> Decoded:
    """Return one caption for each image, with the likeliest word at every step."""
    state = DecoderState(model, regions, classifier, width=1)
    return roll_out(state, lambda log_probs: log_probs.argmax(-1), model.vocabulary.end, max_steps)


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
    """Return `count` captions for each image, with every word drawn at the `temperature`."""

    def choose(log_probs: Tensor) -> Tensor:
        return draw(log_probs if temperature == 1 else log_probs / temperature)

    state = DecoderState(model, regions, classifier, width=count)
    return roll_out(state, choose, model.vocabulary.end, max_steps)


def draw(logits: Tensor) -> Tensor:
    """Draw one token from each softmax: [..., vocabulary] -> [...]."""
    probabilities = logits.softmax(-1)
    if logits.device.type != "cpu":
        # A NaN would crash the device here, before the training loop could report it.
        rows = probabilities.nan_to_num(1.0).flatten(0, -2)
        return rows.multinomial(1).view(logits.shape[:-1])
    # `multinomial` draws a random number for every word, which is slow on a CPU. So invert the CDF.
    cumulative = probabilities.cumsum_(-1)
    totals = cumulative[..., -1:]
    thresholds = torch.rand_like(totals) * totals
    tokens = torch.searchsorted(cumulative, thresholds, right=True).squeeze(-1)
    return tokens.clamp_(max=logits.shape[-1] - 1)


@torch.no_grad()
def roll_out(
    state: DecoderState, choose: Callable[[Tensor], Tensor], end: int, max_steps: int
) -> Decoded:
    """Write captions a token at a time, until each has the token `end` or `max_steps` tokens.

    `choose` gets log-probabilities, [images, width, vocabulary], and returns the next tokens,
    [images, width].
    """
    tokens = state.tokens.new_full((*state.tokens.shape, max_steps), end)
    lengths = torch.zeros_like(state.tokens)
    caption_log_probs = torch.zeros_like(state.tokens, dtype=torch.float32)
    live = torch.ones_like(state.tokens, dtype=torch.bool)
    for step in range(max_steps):
        log_probs = state.advance().log_softmax(-1)
        if state.model.no_stutter:
            suppress_stutters(log_probs, tokens[state.images, :, :step], state.model.vocabulary)
        state.tokens = choose(log_probs).masked_fill(~live, end)
        token_log_probs = log_probs.gather(-1, state.tokens[..., None]).squeeze(-1)
        # The results have a row for every image, and the state only for those not yet dropped.
        tokens[..., step].index_copy_(0, state.images, state.tokens)
        lengths.index_add_(0, state.images, live.long())
        caption_log_probs.index_add_(0, state.images, token_log_probs.masked_fill(~live, 0))
        live = state.tokens != end
        (live,) = state.drop(~live.any(1), live)
        if len(live) == 0:
            break
    return Decoded(Sentences(tokens, lengths), caption_log_probs)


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
    """Return `count` captions for each image, with every word drawn from the `k` likeliest."""

    def choose(log_probs: Tensor) -> Tensor:
        top_log_probs, top_tokens = log_probs.topk(min(k, log_probs.shape[-1]))
        ranks = draw(top_log_probs)
        return top_tokens.gather(-1, ranks[..., None]).squeeze(-1)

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
    """Return `count` captions for each image, by nucleus sampling.

    A word can be drawn if the probabilities of those ranked above it sum to less than `p`.
    """

    def choose(log_probs: Tensor) -> Tensor:
        sorted_log_probs, sorted_tokens = log_probs.sort(descending=True)
        outside_nucleus = sorted_log_probs.exp().cumsum(-1)[..., :-1] >= p
        sorted_log_probs[..., 1:].masked_fill_(outside_nucleus, -torch.inf)
        ranks = draw(sorted_log_probs)
        return sorted_tokens.gather(-1, ranks[..., None]).squeeze(-1)

    state = DecoderState(model, regions, classifier, width=count)
    return roll_out(state, choose, model.vocabulary.end, max_steps)
