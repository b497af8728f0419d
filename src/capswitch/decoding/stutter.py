"""Keep a caption from stuttering: from doubling a word, or saying the same three words twice."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from capswitch.core.devices import to_device
from capswitch.data.tokens import is_character, tokenize
from capswitch.data.vocabulary import UNKNOWN, Vocabulary

_PENALTY = 1000.0  # finite, so that a decoder can go on computing with the scores
_NO_WORD = 0


class _Words(NamedTuple):
    """How tokens make up words. A word is known by its first piece, in lower case."""

    of_token: Tensor  # [vocabulary]: the word that a token would begin, or _NO_WORD
    follows_gap: Tensor  # [vocabulary]: whether it begins with a space
    leaves_gap: Tensor  # [vocabulary]: whether a word ends before its last character
    tokens: Tensor  # [words, spellings]: those that begin the word after a space, padded with -1


def suppress_stutters(scores: Tensor, prefixes: Tensor, vocabulary: Vocabulary) -> None:
    """Lower, in place, the score of each token that would make its caption stutter.

    `scores` are logits or log-probabilities, [..., vocabulary]. `prefixes` are the captions' tokens
    so far, [..., steps]. A word of several pieces is stopped at its first, so none is left half
    written. The host never waits for the device.
    """
    table = _words_of(vocabulary, scores.device)
    if table is None or prefixes.shape[-1] == 0:
        return
    words = pad(_words_so_far(prefixes, table), (2, 0), value=_NO_WORD)
    last_two = words[..., -2:]
    followed_last_two = (words[..., :-2] == last_two[..., :1]) & (
        words[..., 1:-1] == last_two[..., 1:]
    )
    followed_last_two &= last_two[..., :1] != _NO_WORD
    banned_words = torch.cat([words[..., 2:] * followed_last_two, words[..., -1:]], -1)
    banned_tokens = table.tokens[banned_words].flatten(-2)
    penalties = (banned_tokens >= 0).to(scores.dtype) * -_PENALTY
    scores.scatter_add_(-1, banned_tokens.clamp(min=0), penalties)

    # A caption that is stopped at "on a trampoline on a" must not just end there.
    is_left_hanging = followed_last_two.any(-1) & ~table.leaves_gap[prefixes[..., -1]]
    scores[..., vocabulary.end] -= _PENALTY * is_left_hanging


def _words_so_far(prefixes: Tensor, table: _Words) -> Tensor:
    """Return each caption's words, padded on the left with _NO_WORD: [..., steps]."""
    after_gap = pad(table.leaves_gap[prefixes[..., :-1]], (1, 0), value=True)
    words = table.of_token[prefixes] * (table.follows_gap[prefixes] | after_gap)
    order = (words != _NO_WORD).long().argsort(stable=True)
    return words.gather(-1, order)


@lru_cache(maxsize=2)
def _words_of(vocabulary: Vocabulary, device: torch.device) -> _Words | None:
    """Return the vocabulary's table, or None if it has characters, which double in any text."""
    texts = vocabulary.token_texts()
    if all(is_character(text.strip()) for text in texts if text.strip() not in ("", UNKNOWN)):
        return None
    numbers = {"": _NO_WORD}
    of_token = []
    spellings = defaultdict(list)
    for token, text in enumerate(texts):
        word = text.strip().lower() if tokenize(text) else ""
        of_token.append(numbers.setdefault(word, len(numbers)))
        if word and text[0].isspace():
            spellings[word].append(token)
    width = max(map(len, spellings.values()), default=1)
    tokens = [(spellings[word] + [-1] * width)[:width] for word in numbers]
    follows_gap = [text[:1].isspace() for text in texts]
    leaves_gap = [len(tokenize(f"a{text[-1:]}a")) > 1 for text in texts]
    columns = (of_token, follows_gap, leaves_gap, tokens)
    return _Words(*(to_device(torch.tensor(column), device) for column in columns))
