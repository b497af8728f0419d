"""How long captions may be, in training and in decoding. `auto` follows the training captions."""

import math
from collections.abc import Mapping
from typing import Any

from capswitch.data.corpus import Corpus

AUTO = "auto"
_PAPERS_WORDS, _PAPERS_STEPS = 16, 20
_SUBWORD_STEPS = 48  # a chat model as it came is wordy, however short the references are
# Pretrained captioners and VinVL have 512 positions.
_MOST_WORDS, _MOST_STEPS = 400, 500
_OUTLIER = 1.5  # times the length that 99% of the captions keep to
_SUBWORD_MODELS = ("pretrained", "vinvl")


def word_limit(corpus: Corpus, max_words: int | str) -> int:
    """Return `vocabulary.max_words` as a number. `auto` covers all captions but outliers."""
    if isinstance(max_words, int):
        return max_words
    lengths = sorted(len(words) for words in _training_captions(corpus)) or [0]
    usual = lengths[math.ceil(0.99 * len(lengths)) - 1]
    covered = min(lengths[-1], math.ceil(_OUTLIER * usual), _MOST_WORDS)
    return max(covered, _PAPERS_WORDS)


def step_limit(max_words: int, *, subwords: bool) -> int:
    """Return the decoding steps for captions of so many words, with some to spare."""
    if subwords:
        return min(max(2 * max_words, _SUBWORD_STEPS), _MOST_STEPS)
    return max(max_words + _PAPERS_STEPS - _PAPERS_WORDS, _PAPERS_STEPS)


def with_limits(params: Mapping[str, Any], corpus: Corpus) -> dict[str, Any]:
    """Return a job's parameters with a number for each `max_words` and `max_steps` of `auto`."""
    max_words = word_limit(corpus, AUTO)
    if params.get("model") in _SUBWORD_MODELS:
        # Tokenizers cut other scripts than Latin into many pieces, of about two bytes each.
        captions = (" ".join(words[:max_words]) for words in _training_captions(corpus))
        most_bytes = max(len(caption.encode()) for caption in captions)
        max_steps = step_limit(max(max_words, most_bytes // 4), subwords=True)
    else:
        max_steps = step_limit(max_words, subwords=False)
    return _filled_in(params, {"max_words": max_words, "max_steps": max_steps})


def has_auto_limit(params: Mapping[str, Any]) -> bool:
    """Return whether `with_limits` has anything to fill in."""
    return _filled_in(params, {"max_words": 0, "max_steps": 0}) != params


def _filled_in(params: Mapping[str, Any], limits: Mapping[str, int]) -> dict[str, Any]:
    filled = dict(params)
    for key, value in params.items():
        if isinstance(value, Mapping):
            filled[key] = _filled_in(value, limits)
        elif key in limits and value == AUTO:
            filled[key] = limits[key]
    return filled


def captions_cut(corpus: Corpus, max_words: int | str) -> int:
    """Return how many training captions lose words. No other caption is ever cut."""
    limit = word_limit(corpus, max_words)
    return sum(len(words) > limit for words in _training_captions(corpus))


def length_cautions(corpus: Corpus, lineage: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each limit that cuts captions. `lineage` has dotted keys."""
    max_words = lineage.get("vocabulary.max_words", _PAPERS_WORDS)
    limit = word_limit(corpus, max_words)
    lengths = [len(words) for words in _training_captions(corpus)]
    cautions = []
    if cut := sum(length > limit for length in lengths):
        remedy = "a higher number" if max_words == AUTO else AUTO
        cautions.append(
            f"Training cuts {cut:,} of {len(lengths):,} captions ({cut / len(lengths):.1%}) to "
            f"{limit} words. To keep them whole, set vocabulary.max_words to {remedy}."
        )
    for key in ("rl.max_steps", "decode.max_steps"):
        steps = lineage.get(key)
        if not isinstance(steps, int):
            continue
        if longer := sum(min(length, limit) > steps for length in lengths):
            cautions.append(
                f"{key} ends a caption after {steps} tokens, but {longer:,} of {len(lengths):,} "
                f"training captions are longer. Set it to {AUTO}."
            )
    return cautions


def _training_captions(corpus: Corpus) -> list[list[str]]:
    return [caption.split() for example in corpus.split("train") for caption in example.tokenized]
