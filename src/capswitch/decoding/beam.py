"""Batched beam search, with the conventions of Honda et al.'s code."""

from typing import Literal

import torch
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.core.param_types import Count, Weight
from capswitch.core.registry import decoder
from capswitch.data.batches import Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.decoding.stutter import suppress_stutters
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier

_SUPPRESSION = 1000.0  # what a suppressed word loses of its log-probability
_BLOCK_SIZE = 128
_SHARE_WORTH_DROPPING = 0.25  # of the images, as dropping any copies the state of all others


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
    """Return each image's best `count` captions, best first. Places that stay empty score -inf.

    A caption that ends leaves the beam, and the live ones refill it. `bonuses` are
    [images, vocabulary]: each is added to a caption's score when it first has that token.
    """
    vocabulary = model.vocabulary
    state = DecoderState(model, regions, classifier, width=1)
    finished = FinishedCaptions(state, count, vocabulary.end, max_steps)
    largest_divisor = _length_divisor(max_steps, length_penalty, length_alpha)
    cannot_end = _bad_ending_mask(vocabulary, state.device) if ban_bad_endings else None
    beam_scores = torch.zeros_like(state.tokens, dtype=torch.float32)  # [images, beams]
    prefixes = empty_prefixes(state)
    for length in range(1, max_steps + 1):
        logits = state.advance()  # [images, beams, vocabulary]
        log_probs = torch.log_softmax(logits, -1, out=logits)
        if bonuses is not None:
            _add_bonuses(log_probs, bonuses[state.images], prefixes)
        if suppress_unknown:
            suppress(log_probs, vocabulary.unknown)
        if model.no_stutter:
            suppress_stutters(log_probs, prefixes, vocabulary)
        if cannot_end is not None:
            log_probs[..., vocabulary.end].masked_fill_(cannot_end[state.tokens], -torch.inf)

        # Of every beam followed by every token, keep the best.
        scores = log_probs.add_(beam_scores[..., None]).flatten(1)
        beam_scores, choices = topk_by_blocks(scores, min(beam_size, scores.shape[1]))
        prefixes = extend_beams(state, prefixes, choices, len(vocabulary))

        ended = (state.tokens == vocabulary.end) | (length == max_steps)
        divisor = _length_divisor(length, length_penalty, length_alpha)
        score_to_beat = finished.add(prefixes, beam_scores.masked_fill(~ended, -torch.inf), divisor)
        beam_scores = beam_scores.masked_fill(ended, -torch.inf)

        # Bonuses aside, a sum only falls, so this is the most that a live caption can still score.
        best_possible = beam_scores.amax(1) / largest_divisor
        is_done = best_possible <= score_to_beat
        beam_scores.masked_fill_(is_done[:, None], -torch.inf)  # as it may stay in the batch
        is_dropped = is_done & (is_done.sum() >= _SHARE_WORTH_DROPPING * len(is_done))
        beam_scores, prefixes = state.drop(is_dropped, beam_scores, prefixes)
        if len(beam_scores) == 0:
            break
    return Decoded(Sentences(finished.tokens, finished.lengths), finished.log_probs)


def empty_prefixes(state: DecoderState) -> Tensor:
    """Return the tokens that the beams have before the first step: [images, beams, 0]."""
    return state.tokens.new_empty((*state.tokens.shape, 0))


def extend_beams(
    state: DecoderState, prefixes: Tensor, choices: Tensor, vocabulary_size: int
) -> Tensor:
    """Move `state` on to the chosen beams, and return their tokens: [images, new beams, steps + 1].

    `prefixes` are [images, beams, steps]. `choices` are [images, new beams], and index a
    flattened [beams, vocabulary].
    """
    parents = choices // vocabulary_size
    tokens = choices % vocabulary_size
    state.reorder(parents)
    state.tokens = tokens
    parent_prefixes = prefixes.take_along_dim(parents[..., None], 1)
    return torch.cat([parent_prefixes, tokens[..., None]], -1)


def topk_by_blocks(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return `values.topk(k)` for [rows, columns], more quickly on a CPU.

    A CPU takes maxima far faster, and the top k lie in the k blocks with the largest maxima.
    """
    if k == 1:  # of equal values, which 16-bit logits often have, take the first as greedy does
        return values.max(1, keepdim=True)
    rows, columns = values.shape
    blocks = columns // _BLOCK_SIZE
    if not values.is_cpu or blocks < 4 * k:
        return values.topk(k)
    maxima = values[:, : blocks * _BLOCK_SIZE].unflatten(1, (blocks, _BLOCK_SIZE)).amax(-1)
    best_blocks = maxima.topk(k).indices
    in_best_blocks = best_blocks[..., None] * _BLOCK_SIZE + torch.arange(_BLOCK_SIZE)
    after_last_block = torch.arange(blocks * _BLOCK_SIZE, columns).expand(rows, -1)
    searched_columns = torch.cat([in_best_blocks.flatten(1), after_last_block], 1)
    top_values, indices = values.gather(1, searched_columns).topk(k)
    return top_values, searched_columns.gather(1, indices)


def suppress(log_probs: Tensor, token: int | None) -> None:
    """Lower a token's log-probability in place, so far that any other is chosen before it."""
    if token is not None:
        log_probs[..., token] -= _SUPPRESSION


class FinishedCaptions:
    """The best `count` finished captions of each image so far, best first."""

    def __init__(self, state: DecoderState, count: int, end: int, max_steps: int) -> None:
        self.state = state
        self.end = end
        self.tokens = state.images.new_full((len(state.images), count, max_steps), end)
        self.lengths = torch.zeros_like(self.tokens[..., 0])
        self.log_probs = torch.full_like(self.lengths, -torch.inf, dtype=torch.float32)
        self.scores = self.log_probs.clone()  # after the length penalty; these set the order

    def add(self, tokens: Tensor, log_probs: Tensor, divisor: float) -> Tensor:
        """Keep the captions that beat a kept one, and return each image's worst kept score.

        `tokens` are [live images, beams, length]. `log_probs` are [live images, beams], and -inf
        where a beam has not ended. A score is the log-probability over `divisor`.
        """
        has_all_images = len(tokens) == len(self.tokens)
        images = slice(None) if has_all_images else self.state.images  # a slice needs no kernel
        length = tokens.shape[-1]
        _, count, max_steps = self.tokens.shape
        lengths = torch.full_like(tokens[..., 0], length)
        padded = torch.nn.functional.pad(tokens, (0, max_steps - length), value=self.end)

        all_scores = torch.cat([self.scores[images], log_probs / divisor], 1)
        all_log_probs = torch.cat([self.log_probs[images], log_probs], 1)
        all_lengths = torch.cat([self.lengths[images], lengths], 1)
        all_tokens = torch.cat([self.tokens[images], padded], 1)

        best = all_scores.argsort(dim=1, descending=True, stable=True)[:, :count]
        self.scores[images] = all_scores.gather(1, best)
        self.log_probs[images] = all_log_probs.gather(1, best)
        self.lengths[images] = all_lengths.gather(1, best)
        self.tokens[images] = all_tokens.take_along_dim(best[..., None], 1)
        return self.scores[images, -1]


def _add_bonuses(log_probs: Tensor, bonuses: Tensor, prefixes: Tensor) -> None:
    """Add each token's bonus in place, except where a beam has that token already."""
    of_repeated_tokens = log_probs.gather(-1, prefixes)
    log_probs.add_(bonuses[:, None])
    log_probs.scatter_(-1, prefixes, of_repeated_tokens)


def _length_divisor(length: int, penalty: str, alpha: float) -> float:
    """Return the number that the log-probability of a caption of this length is divided by."""
    if penalty == "average":
        return float(length)
    if penalty == "wu":  # Wu et al. 2016
        return float(((5 + length) / 6) ** alpha)
    if penalty == "none":
        return 1.0
    raise ValueError(f"'{penalty}' is no length penalty.")


def _bad_ending_mask(vocabulary: Vocabulary, device: torch.device) -> Tensor:
    """Return [vocabulary], true for the words that a caption may not end with."""
    mask = torch.zeros(len(vocabulary), dtype=torch.bool)
    mask[[vocabulary.ids[word] for word in BAD_ENDINGS & vocabulary.ids.keys()]] = True
    return to_device(mask, device)
