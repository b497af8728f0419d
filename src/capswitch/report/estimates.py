"""Each test score over seeds, with its interval and its paired test against the base."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean, stdev
from typing import Any, NamedTuple

import pandas as pd

from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.uncertainty import comparable, compare, interval, ratio_interval
from capswitch.switch.selection import CONTRASTIVE, DISTILLED, PROMPTED, RERANKED

_COLUMNS = (
    *("model", "method", "base", "score", "seeds", "mean", "sd", "low", "high"),
    *("difference", "difference_low", "difference_high", "p", "signature", "caution"),
)


class Row(NamedTuple):
    """The test scores of one model, seed and method."""

    model: str
    seed: int
    method: str
    base: str | None  # the method that it is tested against
    columns: Columns
    cautions: Mapping[str, str] = {}  # by column: why it gets no paired test


def estimates(rows: Iterable[Row]) -> pd.DataFrame:
    """Return a record for each model, method and score, over all seeds."""
    # These two are by model, method and score.
    by_seed: defaultdict[tuple[str, str | None, str], dict[int, Column]] = defaultdict(dict)
    cautions: dict[tuple[str, str | None, str], str] = {}  # that of the first seed with one
    bases: dict[tuple[str, str | None], str | None] = {}  # by model and method
    for row in rows:
        bases[row.model, row.method] = row.base
        for score, column in row.columns.items():
            by_seed[row.model, row.method, score][row.seed] = column
        for score, caution in row.cautions.items():
            cautions.setdefault((row.model, row.method, score), caution)

    records = []
    for (model, method, score), seeds in by_seed.items():
        base = bases[model, method]
        score_caution = cautions.get((model, method, score))
        base_seeds = by_seed.get((model, base, score), {})
        if score_caution or (model, base, score) in cautions:
            base_seeds = {}  # so that it gets no paired test
        names = {"model": model, "method": method, "base": base, "score": score}
        records.append(names | _estimate(seeds, base_seeds) | {"caution": score_caution})
    return pd.DataFrame(records).reindex(columns=_COLUMNS).round(4)


def _estimate(seeds: Mapping[int, Column], base_seeds: Mapping[int, Column]) -> dict[str, Any]:
    """Return a score's mean over seeds, with its interval and paired test where it allows them."""
    columns = list(seeds.values())
    values = [column.value for column in columns]
    record: dict[str, Any] = {
        "seeds": len(values),
        "mean": fmean(values),
        "sd": stdev(values) if len(values) > 1 else None,
        "signature": columns[0].signature,
    }
    if not columns[0].formula:
        return record
    record |= interval(columns)._asdict()
    has_same_seeds = base_seeds.keys() == seeds.keys()
    if has_same_seeds and comparable(columns[0], next(iter(base_seeds.values()))):
        difference, (low, high), p = compare(columns, [base_seeds[seed] for seed in seeds])
        record |= {"difference": difference, "difference_low": low, "difference_high": high, "p": p}
    return record


class Advantage(NamedTuple):
    """A method's score divided by a rival's, with the 95% interval of that."""

    rival: str
    ratio: float
    low: float
    high: float


def advantage(rows: Iterable[Row], model: str, score: str, method: str) -> Advantage:
    """Return the method's advantage over the best of the papers' methods that start from RL.

    That rival is picked on test, which favours it.
    """
    seeds = defaultdict(list)
    for row in rows:
        if row.model == model and row.base == "rl" and score in row.columns:
            seeds[row.method].append(row.columns[score])
    means = {name: fmean(column.value for column in seeds[name]) for name in seeds}
    published = [name for name in means if name not in (RERANKED, DISTILLED, PROMPTED, CONTRASTIVE)]
    rival = max(published, key=lambda name: means[name])
    ratio = means[method] / means[rival] if means[rival] else math.nan
    return Advantage(rival, ratio, *ratio_interval(seeds[method], seeds[rival]))
