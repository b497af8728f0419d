"""The accuracy of each caption in a set, against the references or against other captions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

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
    """`CiderD` for text. It equals pycocoevalcap's, and is quick enough for every pair in a set.

    `references` give the idf. `other_sets` hold all other captions that it will be asked to score.
    """

    def __init__(self, references: Sets, other_sets: Iterable[Sets]) -> None:
        self.word_ids: dict[str, int] = {}
        for group in chain(references, *other_sets):
            for word in " ".join(group).split():
                self.word_ids.setdefault(word, len(self.word_ids))
        corpus = [self._encode(group) for group in references]
        self.scorer = CiderD(corpus, len(self.word_ids), torch.device("cpu"), torch.float64)

    def _encode(self, captions: Sequence[str]) -> list[list[int]]:
        return [[self.word_ids[word] for word in caption.split()] for caption in captions]

    def matrices(self, candidates: Sets, references: Sets, *, plain: bool = False) -> list[Values]:
        """Return for each image the score of every pair, [candidates, references], times 100."""
        candidate_ids = [self._encode(group) for group in candidates]
        reference_ids = [self._encode(group) for group in references]
        groups = candidate_ids + reference_ids
        max_captions = max(map(len, groups))
        max_words = max(len(caption) for group in groups for caption in group)
        batch_size = 1 + _WORD_PAIRS_AT_ONCE // (1 + max_captions * max_words) ** 2
        padded = []
        for start in range(0, len(candidates), batch_size):
            candidate_batch = Sentences.pad(candidate_ids[start : start + batch_size])
            reference_batch = Sentences.pad(reference_ids[start : start + batch_size])
            scores = self.scorer.pairs(candidate_batch, reference_batch, plain=plain)
            padded += list(100 * scores.numpy())
        return [
            matrix[: len(rows), : len(columns)]
            for matrix, rows, columns in zip(padded, candidates, references, strict=True)
        ]


def pair_scores(evaluation: Evaluation, metric: str, pairs: Iterable[Pair]) -> dict[Pair, float]:
    """Return each pair's score by BLEU-4, METEOR or SPICE, which need no corpus.

    One call serves all sets, as Java is slow to start.
    """
    distinct = list(dict.fromkeys(pairs))
    if metric == "bleu_4":
        cook_refs = cache(bleu_scorer.cook_refs)
        rows = [
            bleu_counts(bleu_scorer.cook_test(caption, cook_refs(references)))
            for caption, references in distinct
        ]
        scores = FORMULAS["bleu"](np.array(rows, dtype=np.float64))
    else:
        size = _SPICE_AT_ONCE if metric == "spice" else len(distinct)
        batches = [distinct[start : start + size] for start in range(0, len(distinct), size)]
        scores = np.concatenate([_java_scores(evaluation, metric, batch) for batch in batches])
    return dict(zip(distinct, scores.tolist(), strict=True))


def _java_scores(evaluation: Evaluation, metric: str, pairs: Sequence[Pair]) -> Values:
    """Return each pair's METEOR or SPICE, by scoring it as if it were an image."""
    examples = [Example("", "", "", list(references), list(references)) for _, references in pairs]
    captions = [caption for caption, _ in pairs]
    pairs_as_images = replace(evaluation, examples=examples, tokenized=True)
    (columns,) = METRICS.load(metric)(pairs_as_images, [System(captions, captions)])
    scores: Values = columns[metric].per_image()
    return scores
