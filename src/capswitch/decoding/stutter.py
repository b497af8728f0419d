"""Keep a caption from stuttering: from doubling a word, or saying the same three words twice."""

import unicodedata
from collections import defaultdict
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from capswitch.core.devices import to_device
from capswitch.data.tokens import is_character, tokenize
from capswitch.data.vocabulary import UNKNOWN, Vocabulary

_PENALTY = 1000.0  # finite, so that a decoder can go on computing with the scores
_NO_WORD = 0
_ANY_WORD = 1  # stands for words whose first piece tells nothing about them. They may repeat.
_BROKEN = "\N{REPLACEMENT CHARACTER}"  # what some of a character's bytes decode to
_TELLING_LETTERS = 3  # a shorter first piece begins too many words


class _WordTable(NamedTuple):
    """How tokens make up words. A word's number is that of its first piece, in lower case."""

    word_of_token: Tensor  # [vocabulary]: the word that the token would begin, or _NO_WORD
    starts_with_space: Tensor  # [vocabulary]
    ends_with_gap: Tensor  # [vocabulary]: with a space or punctuation
    is_telling: Tensor  # [words]
    tokens_of_word: Tensor  # [words, spellings]: those that start with a space, padded with -1


def suppress_stutters(scores: Tensor, prefixes: Tensor, vocabulary: Vocabulary) -> None:
    """Lower, in place, the score of each token that would make its caption stutter.

    `scores` are logits or log-probabilities, [..., vocabulary]. `prefixes` are the captions' tokens
    so far, [..., steps]. A word of several pieces is stopped at its first, so none is left half
    written. The host never waits for the device.
    """
    table = _word_table(vocabulary, scores.device)
    if table is None or prefixes.shape[-1] == 0:
        return
    begun_words = _begun_words(prefixes, table)
    words = _without_gaps(begun_words)
    second_last, last = words[..., -2:-1], words[..., -1:]

    # A word that has followed the last two before would repeat all three.
    is_same_pair = (words[..., :-2] == second_last) & (words[..., 1:-1] == last)
    is_same_pair &= torch.minimum(second_last, last) > _ANY_WORD
    third_words = words[..., 2:].where(is_same_pair, _NO_WORD)
    is_one_piece = begun_words[..., -1:] != _NO_WORD
    doubled_word = last.where(is_one_piece | table.is_telling[last], _NO_WORD)

    banned_words = torch.cat([third_words, doubled_word], -1)
    banned_tokens = table.tokens_of_word[banned_words].flatten(-2)
    penalties = -_PENALTY * (banned_tokens >= 0)
    scores.scatter_add_(-1, banned_tokens.clamp(min=0), penalties.to(scores.dtype))

    # A caption that is stopped at "on a trampoline on a" must not just end there.
    is_left_hanging = is_same_pair.any(-1) & ~table.ends_with_gap[prefixes[..., -1]]
    scores[..., vocabulary.end] -= _PENALTY * is_left_hanging


def _begun_words(prefixes: Tensor, table: _WordTable) -> Tensor:
    """Return the word that each token begins. Later pieces and punctuation give _NO_WORD."""
    follows_gap = pad(table.ends_with_gap[prefixes[..., :-1]], (1, 0), value=True)
    is_first_piece = table.starts_with_space[prefixes] | follows_gap
    return table.word_of_token[prefixes].where(is_first_piece, _NO_WORD)


def _without_gaps(words: Tensor) -> Tensor:
    """Move each _NO_WORD to the left, and put two more before them: [..., steps + 2]."""
    order = (words != _NO_WORD).long().argsort(stable=True)
    return pad(words.gather(-1, order), (2, 0), value=_NO_WORD)


@lru_cache(maxsize=2)
def _word_table(vocabulary: Vocabulary, device: torch.device) -> _WordTable | None:
    """Return the vocabulary's table, or None if it has characters, which double in any text."""
    texts = vocabulary.token_texts()
    if all(is_character(text.strip()) for text in texts if text.strip() != UNKNOWN):
        return None
    numbers = {"": _NO_WORD, _BROKEN: _ANY_WORD}
    word_of_token = [numbers.setdefault(_word_of(text), len(numbers)) for text in texts]
    spellings = defaultdict(list)
    for token, word in enumerate(word_of_token):
        if word > _ANY_WORD and texts[token][0].isspace():
            spellings[word].append(token)
    width = max(map(len, spellings.values()), default=1)
    columns = (
        word_of_token,
        [text[:1].isspace() for text in texts],
        [_is_gap(text[-1:]) for text in texts],
        [len(word) >= _TELLING_LETTERS for word in numbers],
        [(spellings[word] + [-1] * width)[:width] for word in range(len(numbers))],
    )
    return _WordTable(*(to_device(torch.tensor(column), device) for column in columns))


def _word_of(text: str) -> str:
    """Return a token's text in lower case, '' for punctuation, or _BROKEN if it may repeat."""
    word = text.strip().lower()
    is_east_asian_character = len(word) == 1 and unicodedata.east_asian_width(word) == "W"
    if _BROKEN in word or (is_east_asian_character and word.isalpha()):
        return _BROKEN
    return word if tokenize(word) else ""


@cache
def _is_gap(character: str) -> bool:
    """Return whether the character parts two words."""
    return character != _BROKEN and len(tokenize(f"a{character}a")) == 2
