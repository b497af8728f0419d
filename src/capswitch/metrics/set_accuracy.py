"""The score of single captions, each against references of its own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from pycocoevalcap.bleu import bleu_scorer

from capswitch.core.registry import METRICS
from capswitch.data.batches import Sentences
from capswitch.data.corpus import Example
from capswitch.metrics.cider_d import CiderD
from capswitch.metrics.coco import bleu_counts
from capswitch.metrics.columns import FORMULAS, Values
from capswitch.metrics.evaluation import Evaluation, System

Sets = Sequence[Sequence[str]]  # captions, by image
Pair = tuple[str, tuple[str, ...]]  # a caption and its references
_WORD_PAIRS_AT_ONCE = 5_000_000
_SPICE_AT_ONCE = 5000  # as many as a usual split, for which its memory is sized


class TextCider:
    """Our CIDEr-D, which equals pycocoevalcap's and is quick enough for every pair in a set."""

    def __init__(self, references: Sets, others: Iterable[Sets]) -> None:
        texts = (text for sets in (references, *others) for group in sets for text in group)
        words = dict.fromkeys(word for text in texts for word in text.split())
        self.ids = {word: number for number, word in enumerate(words)}
        corpus = self._encode(references)
        self.scorer = CiderD(corpus, len(self.ids), torch.device("cpu"), torch.float64)

    def _encode(self, sets: Sets) -> list[list[list[int]]]:
        return [[[self.ids[word] for word in text.split()] for text in group] for group in sets]

    def matrices(self, ours: Sets, theirs: Sets, *, plain: bool = False) -> list[Values]:
        """For each image, [our captions, their captions], times 100."""
        sides = self._encode(ours), self._encode(theirs)
        widest = max(len(group) for side in sides for group in side)
        longest = max(len(each) for side in sides for group in side for each in group)
        step, found = 1 + _WORD_PAIRS_AT_ONCE // (1 + widest * longest) ** 2, []
        for first in range(0, len(ours), step):
            said, truths = (Sentences.pad(side[first : first + step]) for side in sides)
            found += list(100 * self.scorer.pairs(said, truths, plain=plain).numpy())
        return [each[: len(a), : len(b)] for each, a, b in zip(found, ours, theirs, strict=True)]


def pair_scores(evaluation: Evaluation, metric: str, pairs: Iterable[Pair]) -> dict[Pair, float]:
    """For the metrics that need no corpus. One call serves all sets, as Java is slow to start."""
    distinct = list(dict.fromkeys(pairs))
    if metric == "bleu_4":
        cooked = cache(bleu_scorer.cook_refs)
        rows = [
            bleu_counts(bleu_scorer.cook_test(said, cooked(truths))) for said, truths in distinct
        ]
        scores = FORMULAS["bleu"](np.array(rows, dtype=np.float64))
    else:
        size = _SPICE_AT_ONCE if metric == "spice" else len(distinct)
        parts = (distinct[first : first + size] for first in range(0, len(distinct), size))
        scores = np.concatenate([_by_java(evaluation, metric, part) for part in parts])
    return dict(zip(distinct, scores.tolist(), strict=True))


def _by_java(evaluation: Evaluation, metric: str, pairs: Sequence[Pair]) -> Values:
    examples = [Example("", "", "", [*truths], [*truths]) for _, truths in pairs]
    captions = [caption for caption, _ in pairs]
    alone = replace(evaluation, examples=examples, tokenized=True)
    (columns,) = METRICS.load(metric)(alone, [System(captions, captions)])
    scores: Values = columns[metric].per_image()
    return scores
