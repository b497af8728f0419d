"""How much the captions of a set differ from each other."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu import bleu_scorer

from capswitch.metrics.coco import bleu_counts
from capswitch.metrics.columns import BLEU_COUNTS, Values

_ORDERS = 4
_ROUNDING = 1e-12


def self_cider(similarities: Values, *, singular: bool) -> float:
    """Return a set's diversity from its similarity matrix: 0 if equal, and 1 if disjoint.

    Wang and Chan mirror the upper triangle and take singular values. The self-critical.pytorch
    toolkit takes eigenvalues, and drops negative ones.
    """
    values = np.linalg.eigvalsh(similarities, UPLO="U")
    if singular:
        values = np.abs(values)
    if values.max() <= 0:
        return 0.0
    roots = np.sqrt(values[values > _ROUNDING * values.max()])
    return float(np.log(roots.sum() / roots.max()) / np.log(len(values)))


def mutual_bleu_counts(captions: Sequence[str], max_captions: int) -> list[int]:
    """Return BLEU's counts for each caption against the others, padded to `max_captions`."""
    cooked = [bleu_scorer.precook(caption) for caption in captions]
    counts = []
    for index, (length, ngrams) in enumerate(cooked):
        others = cooked[:index] + cooked[index + 1 :]
        other_lengths = [other_length for other_length, _ in others]
        other_ngrams = [counter for _, counter in others]
        hits = [0] * _ORDERS
        for ngram in ngrams.keys() & set().union(*other_ngrams):
            count = ngrams[ngram]
            if count > 1:  # most occur once, and need no clipping
                count = min(count, max(counter.get(ngram, 0) for counter in other_ngrams))
            hits[len(ngram) - 1] += count
        totals = [max(0, length - order) for order in range(_ORDERS)]
        counts += bleu_counts(
            {"testlen": length, "reflen": other_lengths, "guess": totals, "correct": hits}
        )
    return counts + [0] * (BLEU_COUNTS * max_captions - len(counts))


def distinct_share(captions: Sequence[str], order: int) -> float:
    """Return Div-n: the number of distinct n-grams over the number of words."""
    ngrams: set[tuple[str, ...]] = set()
    num_words = 0
    for caption in captions:
        words = caption.split()
        ngrams.update(tuple(words[i : i + order]) for i in range(len(words) - order + 1))
        num_words += len(words)
    return len(ngrams) / max(1, num_words)
