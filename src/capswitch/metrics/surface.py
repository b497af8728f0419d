"""Counts over one system's captions."""

from collections.abc import Sequence

from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.metrics.evaluation import Evaluation, Scorer


def surface_scores(captions: Sequence[str]) -> dict[str, float]:
    sentences = [caption.split() for caption in captions]
    unfinished = sum(not words or words[-1] in BAD_ENDINGS for words in sentences)
    return {
        "unique_1": len({word for words in sentences for word in words}),
        "unique_s": len(set(captions)),
        "length": sum(map(len, sentences)) / len(sentences),
        "bad_endings": 100 * unfinished / len(sentences),
    }


def surface_scorer(_: Evaluation) -> Scorer:
    return surface_scores
