"""Each test score over seeds, with its interval and its paired test against the base."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean, stdev
from typing import Any, NamedTuple

import pandas as pd

from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.uncertainty import comparable, compare, interval, ratio_interval
from capswitch.switch.selection import DISTILLED, PROMPTED, RERANKED

COLUMNS = (
    *("model", "method", "base", "score", "seeds", "mean", "sd", "low", "high"),
    *("difference", "difference_low", "difference_high", "p", "signature", "caution"),
)


class Row(NamedTuple):
    model: str
    seed: int
    method: str
    base: str | None
    columns: Columns
    cautions: Mapping[str, str] = {}  # by column: why it gets no paired test


def estimates(rows: Iterable[Row]) -> pd.DataFrame:
    by_seed: defaultdict[tuple[str, str | None, str], dict[int, Column]] = defaultdict(dict)
    bases = {}
    cautions: dict[tuple[str, str | None, str], str] = {}  # that of the first seed with one
    for row in rows:
        bases[row.method] = row.base
        for score, column in row.columns.items():
            by_seed[row.model, row.method, score][row.seed] = column
        for score, caution in row.cautions.items():
            cautions.setdefault((row.model, row.method, score), caution)

    def lines() -> Iterator[dict[str, Any]]:
        for (model, method, score), seeds in by_seed.items():
            base = bases[str(method)]
            caution = cautions.get((model, method, score))
            base_seeds = by_seed.get((model, base, score), {})
            if caution or (model, base, score) in cautions:
                base_seeds = {}
            named = {"model": model, "method": method, "base": base, "score": score}
            yield named | _estimate(seeds, base_seeds) | {"caution": caution}

    return pd.DataFrame(lines()).reindex(columns=COLUMNS).round(4)


def _estimate(seeds: Mapping[int, Column], base: Mapping[int, Column]) -> dict[str, Any]:
    columns = list(seeds.values())
    values = [column.value for column in columns]
    line: dict[str, Any] = {"seeds": len(values), "mean": fmean(values)}
    line |= {"sd": stdev(values) if len(values) > 1 else None, "signature": columns[0].signature}
    if columns[0].formula:
        line |= interval(columns)._asdict()
        if base.keys() == seeds.keys() and comparable(columns[0], next(iter(base.values()))):
            difference, (low, high), p = compare(columns, [base[seed] for seed in seeds])
            line |= {"difference": difference, "difference_low": low, "difference_high": high}
            line["p"] = p
    return line


class Advantage(NamedTuple):
    rival: str
    value: float
    low: float
    high: float


def advantage(rows: Iterable[Row], model: str, score: str, ours: str) -> Advantage:
    """Our method over the best of the papers'. Picking that on test favours the rival."""
    seeds = defaultdict(list)
    for row in rows:
        if row.model == model and row.base == "rl" and score in row.columns:
            seeds[row.method].append(row.columns[score])
    means = {method: fmean(column.value for column in seeds[method]) for method in seeds}
    rival = max(
        (method for method in means if method not in (RERANKED, DISTILLED, PROMPTED)),
        key=means.__getitem__,
    )
    value = means[ours] / means[rival] if means[rival] else math.nan
    return Advantage(rival, value, *ratio_interval(seeds[ours], seeds[rival]))
