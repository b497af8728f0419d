"""How much the captions of a set differ from each other."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu import bleu_scorer

from capswitch.metrics.coco import bleu_counts
from capswitch.metrics.columns import BLEU_COUNTS, Values

_ORDERS = 4
_ROUNDING = 1e-12


def self_cider(similarities: Values, *, singular: bool) -> float:
    """Of a set's similarity matrix: 0 for equal captions, and 1 for disjoint ones.

    Wang and Chan mirror the upper triangle and take singular values. The self-critical.pytorch
    toolkit takes eigenvalues, and drops negative ones.
    """
    values = np.linalg.eigvalsh(similarities, UPLO="U")
    values = np.abs(values) if singular else values
    if values.max() <= 0:
        return 0.0
    roots = np.sqrt(values[values > _ROUNDING * values.max()])
    return float(np.log(roots.sum() / roots.max()) / np.log(len(values)))


def mutual_bleu_counts(captions: Sequence[str], places: int) -> list[int]:
    """BLEU's counts for each caption against the others, and zeros up to `places`."""
    cooked, counts = [bleu_scorer.precook(caption) for caption in captions], []
    for place, (length, grams) in enumerate(cooked):
        others, hits = [*cooked[:place], *cooked[place + 1 :]], [0] * _ORDERS
        for gram in grams.keys() & set().union(*(theirs for _, theirs in others)):
            said = grams[gram]
            most = said == 1 or max(theirs.get(gram, 0) for _, theirs in others)
            hits[len(gram) - 1] += min(said, most)
        guesses = [max(0, length - order) for order in range(_ORDERS)]
        lengths = {"testlen": length, "reflen": [theirs for theirs, _ in others]}
        counts += bleu_counts(lengths | {"guess": guesses, "correct": hits})
    return counts + [0] * (BLEU_COUNTS * places - len(counts))


def distinct_share(captions: Sequence[str], order: int) -> float:
    """Div-n: distinct n-grams over words, whatever the order."""
    sentences = [caption.split() for caption in captions]
    grams = {tuple(each[n : n + order]) for each in sentences for n in range(len(each) - order + 1)}
    return len(grams) / max(1, sum(map(len, sentences)))
