"""Captions that grow a token at a time, and always end as a whole sentence."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.data.batches import Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.decoding.beam import suppress
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.decoding.stutter import suppress_stutters

_FULL_STOPS = (".", "!", "?", "。")
_PENALTY = 1000.0  # finite, so that some token is always the best


class TokenKinds(NamedTuple):
    """Masks over a vocabulary."""

    is_end: Tensor  # it ends the caption; a chat model has several such tokens
    is_stop: Tensor  # it ends the caption, or is a full stop
    is_bad_ending: Tensor  # a word such as "the", after which no sentence stops


@lru_cache(maxsize=2)
def token_kinds(vocabulary: Vocabulary, device: torch.device) -> TokenKinds:
    """Return which of the vocabulary's tokens end a sentence, and which cannot."""
    texts = vocabulary.token_texts()
    is_end = torch.zeros(len(texts), dtype=torch.bool)
    is_end[getattr(vocabulary, "end_tokens", vocabulary.end)] = True
    is_stop = is_end | torch.tensor([text.strip() in _FULL_STOPS for text in texts])
    bad_endings = {f" {word}" for word in BAD_ENDINGS | {"and"}}
    is_bad_ending = torch.tensor([text in bad_endings for text in texts])
    return TokenKinds(*(to_device(mask, device) for mask in (is_end, is_stop, is_bad_ending)))


class WholeSentences:
    """One caption for each image. At each step, call `restrict`, choose tokens, and `append` them.

    A caption that has not ended after `max_steps` goes back to its last full stop. If it has none,
    it stops at the place where the model came closest to stopping.
    """

    def __init__(
        self, vocabulary: Vocabulary, count: int, max_steps: int, device: torch.device
    ) -> None:
        self.vocabulary = vocabulary
        self.kinds = token_kinds(vocabulary, device)
        self.step = 0
        self.tokens = torch.full((count, max_steps), vocabulary.end, device=device)
        self.log_probs = torch.zeros(count, max_steps, device=device)
        # The likeliest way to stop at each step.
        self.stops = self.tokens.clone()
        self.stop_log_probs = torch.full_like(self.log_probs, -torch.inf)

    def restrict(self, log_probs: Tensor, images: Tensor) -> None:
        """Suppress, in place, UNK, stutters, and a stop at the start or after a word such as "the".

        `log_probs` is [images, vocabulary], and `images` says whose they are.
        """
        prefixes = self.tokens[images, : self.step]
        suppress(log_probs, self.vocabulary.unknown)
        suppress_stutters(log_probs, prefixes, self.vocabulary)
        is_too_early = self.kinds.is_stop
        if self.step > 0:
            is_too_early = is_too_early & self.kinds.is_bad_ending[prefixes[:, -1:]]
        log_probs -= _PENALTY * is_too_early

    def append(self, tokens: Tensor, log_probs: Tensor, images: Tensor) -> None:
        """Add a token to each of these images' captions. `log_probs` are the restricted ones."""
        step = self.step
        self.tokens[images, step] = tokens
        self.log_probs[images, step] = log_probs.gather(1, tokens[:, None])[:, 0]
        best_stops = log_probs.masked_fill(~self.kinds.is_stop, -torch.inf).max(1)
        self.stop_log_probs[images, step], self.stops[images, step] = best_stops
        self.step += 1

    def decoded(self) -> Decoded:
        """Return the captions, with those that ran out of steps cut back to a whole sentence."""
        max_steps = self.tokens.shape[1]
        steps = torch.arange(max_steps, device=self.tokens.device)
        is_end = self.kinds.is_end[self.tokens]
        # A stop that was written ranks above every log-probability, and the last of them highest.
        ranks = torch.where(self.kinds.is_stop[self.tokens], steps + 1, self.stop_log_probs)
        last = torch.where(is_end.any(1), is_end.byte().argmax(1), ranks.argmax(1))[:, None]

        is_new_stop = (steps == last) & ~self.kinds.is_stop[self.tokens]
        tokens = torch.where(is_new_stop, self.stops, self.tokens)
        log_probs = torch.where(is_new_stop, self.stop_log_probs, self.log_probs)
        is_kept = (steps <= last) & ~self.kinds.is_end[tokens]
        tokens = tokens.masked_fill(~is_kept, self.vocabulary.end)
        lengths = (is_kept.sum(1, keepdim=True) + 1).clamp(max=max_steps)
        total_log_probs = log_probs.masked_fill(steps > last, 0).sum(1, keepdim=True)
        return Decoded(Sentences(tokens[:, None], lengths), total_log_probs)
