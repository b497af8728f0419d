"""The metrics of Shi et al.: the accuracy and diversity of several captions for each image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import NamedTuple

import numpy as np

from capswitch.metrics import HUMAN_POINTS
from capswitch.metrics.columns import Column, Columns, Values
from capswitch.metrics.evaluation import Evaluation, Unavailable
from capswitch.metrics.human_distance import correlation, human_distance
from capswitch.metrics.set_accuracy import Pair, Sets, TextCider, pair_scores
from capswitch.metrics.set_diversity import distinct_share, mutual_bleu_counts, self_cider

_MAX_HUMAN_CAPTIONS = 5


class SetScores(NamedTuple):
    """The set metrics of each system and of people, and those that could not run."""

    systems: dict[str, Columns]
    human: dict[str, Columns]  # by point; empty without two images that have several references
    unavailable: dict[str, str]  # by column: why


class _CaptionSets(NamedTuple):
    """A set for each image, by one system or by people."""

    sets: Sets
    references: Sets | None  # None for people, whose captions are scored against each other

    def pairs_by_image(self) -> Iterator[list[Pair]]:
        """Yield for each image its captions, each with the references to score it against."""
        for image, captions in enumerate(self.sets):
            if self.references:
                yield [(caption, tuple(self.references[image])) for caption in captions]
            elif len(captions) > 1:
                others = [(*captions[:i], *captions[i + 1 :]) for i in range(len(captions))]
                yield list(zip(captions, others, strict=True))
            else:
                yield []


def score_sets(
    evaluation: Evaluation, accuracy: Iterable[str], systems: Mapping[str, Sets]
) -> SetScores:
    """Return the accuracy and diversity of each system's sets, and of the references.

    `accuracy` names metrics for single captions. CIDEr is computed in any case.
    """
    if len(evaluation.examples) < 2:
        return SetScores({}, {}, {"sets": "they need a corpus. Score all your images together."})
    references = evaluation.references
    tokenized = [list(map(evaluation.tokenize_official, sets)) for sets in systems.values()]
    cider = TextCider(references, tokenized)
    sources = [_CaptionSets(sets, references) for sets in tokenized]
    if sum(len(group) > 1 for group in references) > 1:
        sources += [_CaptionSets(sets, None) for sets in _human_sets(cider, references)]
    scored = [_cider_and_diversity(evaluation, cider, source) for source in sources]

    unavailable = {}
    for metric in accuracy:
        if metric == "cider":
            continue
        try:
            means_by_source = _mean_accuracies(evaluation, metric, sources)
        except Unavailable as error:
            unavailable[f"set_{metric}"] = str(error)
            continue
        for columns, means in zip(scored, means_by_source, strict=True):
            columns[f"set_{metric}"] = _mean_column(means, columns["div_1"].signature)

    system_columns, human_columns = scored[: len(systems)], scored[len(systems) :]
    if human_columns:
        for columns in system_columns:
            columns["human_distance"] = human_distance(columns, human_columns)
            columns["rho"] = correlation(columns, human_columns[0], "set_cider", "self_cider")
    return SetScores(
        systems=dict(zip(systems, system_columns, strict=True)),
        human=dict(zip(HUMAN_POINTS, human_columns, strict=False)),
        unavailable=unavailable,
    )


def _mean_accuracies(
    evaluation: Evaluation, metric: str, sources: Sequence[_CaptionSets]
) -> list[list[float | None]]:
    """Return for each source and image the mean score of its set, or None if it has no score."""
    all_pairs: list[Pair] = []
    for source in sources:
        all_pairs += chain.from_iterable(source.pairs_by_image())
    scores = pair_scores(evaluation, metric, all_pairs)

    def mean_score(pairs: list[Pair]) -> float | None:
        return fmean(scores[pair] for pair in pairs) if pairs else None

    return [list(map(mean_score, source.pairs_by_image())) for source in sources]


def _off_diagonal_means(matrix: Values) -> Values:
    """Return each caption's mean score against the other captions of its set."""
    scores: Values = (matrix.sum(1) - matrix.diagonal()) / max(1, len(matrix) - 1)
    return scores


def _human_sets(cider: TextCider, references: Sets) -> Iterator[Sets]:
    """Yield the sets of each human point: all references, then without the worst, and so on.

    References are ranked once, by CIDEr against each other, and at least two stay.
    """
    full_sets = [group[:_MAX_HUMAN_CAPTIONS] for group in references]
    rankings = [
        np.argsort(-_off_diagonal_means(matrix), kind="stable")
        for matrix in cider.matrices(full_sets, full_sets)
    ]
    for num_dropped in range(len(HUMAN_POINTS)):
        sets = []
        for captions, best_first in zip(full_sets, rankings, strict=True):
            kept = best_first[: max(2, len(captions) - num_dropped)]
            sets.append([captions[index] for index in sorted(kept)])
        yield sets


def _cider_and_diversity(evaluation: Evaluation, cider: TextCider, source: _CaptionSets) -> Columns:
    """Return set CIDEr and every measure of diversity. A set of one caption has no diversity."""
    sets = source.sets
    max_captions = max(map(len, sets))
    signature = evaluation.signature(tok=evaluation.official_tokenizer, captions=max_captions)
    cider_signature = f"df:references|{signature}"
    similarities = cider.matrices(sets, sets)
    if source.references:
        accuracies = [matrix.mean() for matrix in cider.matrices(sets, source.references)]
    else:
        accuracies = [
            _off_diagonal_means(matrix).mean() if len(matrix) > 1 else None
            for matrix in similarities
        ]
    cosines = cider.matrices(sets, sets, plain=True)
    bleu_counts = [
        mutual_bleu_counts(captions if len(captions) > 1 else [], max_captions) for captions in sets
    ]
    return {
        "set_cider": _mean_column(accuracies, cider_signature),
        "self_cider": _self_cider_column(similarities, cider_signature, singular=True),
        "self_cider_cosine": _self_cider_column(cosines, cider_signature, singular=False),
        "mbleu_4": Column.of("mbleu", bleu_counts, signature),
        "div_1": _div_column(sets, 1, signature),
        "div_2": _div_column(sets, 2, signature),
    }


def _self_cider_column(matrices: Sequence[Values], signature: str, *, singular: bool) -> Column:
    """Return the mean self-CIDEr, from each set's matrix of similarities."""
    values = [
        100 * self_cider(matrix, singular=singular) if len(matrix) > 1 else None
        for matrix in matrices
    ]
    return _mean_column(values, signature)


def _div_column(sets: Sets, order: int, signature: str) -> Column:
    """Return the mean Div-n, for n-grams of `order` words."""
    values = [
        100 * distinct_share(captions, order) if len(captions) > 1 else None for captions in sets
    ]
    return _mean_column(values, signature)


def _mean_column(values: Sequence[float | None], signature: str) -> Column:
    """Return the mean over the images that have a value."""
    totals_and_counts = [(0, 0) if value is None else (value, 1) for value in values]
    return Column.of("ratio", totals_and_counts, signature)
