"""Counts over one system's captions."""

from collections.abc import Iterator, Sequence

from capswitch.core.registry import metric
from capswitch.decoding.endings import BAD_ENDINGS
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System

_ORDERS = (1, 2, 3, 4)


def repetition(words: Sequence[str]) -> float:
    """Return the share of repeated n-grams, averaged over the orders. An empty one counts as 0."""
    total = 0.0
    for order in _ORDERS:
        ngrams = [tuple(words[start : start + order]) for start in range(len(words) - order + 1)]
        if ngrams:
            total += 1 - len(set(ngrams)) / len(ngrams)
    return total / len(_ORDERS)


@metric(
    "surface",
    version=1,
    table="words",
    gives={
        "unique_1": "Unique-1",
        "unique_s": "Unique-S",
        "length": "Length",
        "rep": "Rep %",
        "bad_endings": "Bad endings %",
    },
)
def surface(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield the distinct words and captions, mean length, unfinished captions and repetition."""
    signature = evaluation.signature(tok=evaluation.tokenizer)
    for system in systems:
        sentences = [caption.split() for caption in system.words]
        unfinished = [not words or words[-1] in BAD_ENDINGS for words in sentences]
        yield {
            "unique_1": Column(len({word for words in sentences for word in words}), signature),
            "unique_s": Column(len(set(system.words)), signature),
            "length": Column.mean([len(words) for words in sentences], signature, scale=1),
            "bad_endings": Column.mean(unfinished, signature),
            "rep": Column.mean([repetition(words) for words in sentences], signature),
        }
