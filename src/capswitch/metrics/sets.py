"""The second paper's metrics: the accuracy and diversity of several captions for each image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from capswitch.metrics import HUMAN_POINTS
from capswitch.metrics.columns import Column, Columns, Values
from capswitch.metrics.evaluation import Evaluation, Unavailable
from capswitch.metrics.human_distance import correlation, human_distance
from capswitch.metrics.set_accuracy import Pair, Sets, TextCider, pair_scores
from capswitch.metrics.set_diversity import distinct_share, mutual_bleu_counts, self_cider

_HUMAN_CAPTIONS = 5


class SetScores(NamedTuple):
    systems: dict[str, Columns]
    human: dict[str, Columns]  # by point; empty without two images that have several references
    unavailable: dict[str, str]


class _Group(NamedTuple):
    """A set for each image. People's captions are scored against each other."""

    sets: Sets
    references: Sets | None

    def pairs(self) -> Iterator[list[Pair]]:
        for image, own in enumerate(self.sets):
            if self.references:
                yield [(caption, tuple(self.references[image])) for caption in own]
            else:
                others = [(*own[:place], *own[place + 1 :]) for place in range(len(own))]
                yield list(zip(own, others, strict=True)) if len(own) > 1 else []


def score_sets(
    evaluation: Evaluation, accuracy: Iterable[str], systems: Mapping[str, Sets]
) -> SetScores:
    """`accuracy` names metrics for single captions. CIDEr is always among them."""
    if len(evaluation.examples) < 2:
        return SetScores({}, {}, {"sets": "they need a corpus. Score all your images together."})
    references = evaluation.references
    official = [[evaluation.official(group) for group in sets] for sets in systems.values()]
    cider, people = TextCider(references, official), []
    if sum(len(group) > 1 for group in references) > 1:
        people = [_Group(sets, None) for sets in _human_sets(cider, references)]
    groups = [*(_Group(sets, references) for sets in official), *people]
    scored, unavailable = [_cider_and_diversity(evaluation, cider, each) for each in groups], {}
    for metric in (metric for metric in accuracy if metric != "cider"):
        pairs = (pair for group in groups for image in group.pairs() for pair in image)
        try:
            scores = pair_scores(evaluation, metric, pairs)
        except Unavailable as error:
            unavailable[f"set_{metric}"] = str(error)
            continue
        for group, columns in zip(groups, scored, strict=True):
            means = [fmean(map(scores.__getitem__, n)) if n else None for n in group.pairs()]
            columns[f"set_{metric}"] = _mean(means, columns["div_1"].signature)
    own, human = scored[: len(systems)], scored[len(systems) :]
    for columns in own if human else ():
        columns["human_distance"] = human_distance(columns, human)
        columns["rho"] = correlation(columns, human[0], "set_cider", "self_cider")
    points = dict(zip(HUMAN_POINTS, human, strict=False))
    return SetScores(dict(zip(systems, own, strict=True)), points, unavailable)


def _against_the_others(matrix: Values) -> Values:
    scores: Values = (matrix.sum(1) - matrix.diagonal()) / max(1, len(matrix) - 1)
    return scores


def _human_sets(cider: TextCider, references: Sets) -> Iterator[Sets]:
    """All references, then without the worst, and so on. They are ranked once, and two stay."""
    sets = [group[:_HUMAN_CAPTIONS] for group in references]
    orders = [
        np.argsort(-_against_the_others(n), kind="stable") for n in cider.matrices(sets, sets)
    ]
    for dropped in range(len(HUMAN_POINTS)):
        yield [
            [group[place] for place in sorted(order[: max(2, len(group) - dropped)])]
            for group, order in zip(sets, orders, strict=True)
        ]


def _cider_and_diversity(evaluation: Evaluation, cider: TextCider, group: _Group) -> Columns:
    sets, widest = group.sets, max(map(len, group.sets))
    signature = evaluation.signature(tok=evaluation.official_tokenizer, captions=widest)
    weighted = f"df:references|{signature}"
    within = cider.matrices(sets, sets)
    if group.references:
        accuracies = [matrix.mean() for matrix in cider.matrices(sets, group.references)]
    else:
        accuracies = [_against_the_others(n).mean() if len(n) > 1 else None for n in within]
    columns = {"set_cider": _mean(accuracies, weighted)}
    for name, matrices, singular in (
        ("self_cider", within, True),
        ("self_cider_cosine", cider.matrices(sets, sets, plain=True), False),
    ):
        values = [100 * self_cider(n, singular=singular) if len(n) > 1 else None for n in matrices]
        columns[name] = _mean(values, weighted)
    counts = [mutual_bleu_counts(own if len(own) > 1 else [], widest) for own in sets]
    columns["mbleu_4"] = Column.of("mbleu", counts, signature)
    for order in (1, 2):
        shares = [100 * distinct_share(own, order) if len(own) > 1 else None for own in sets]
        columns[f"div_{order}"] = _mean(shares, signature)
    return columns


def _mean(values: Sequence[float | None], signature: str) -> Column:
    """An image without a value has no weight."""
    return Column.of("ratio", [(0, 0) if each is None else (each, 1) for each in values], signature)
