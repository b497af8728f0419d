"""The second paper's claims, each as a figure with its interval."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from capswitch.metrics import HUMAN_POINTS, SET_ACCURACY
from capswitch.metrics.columns import Column, Columns, Values
from capswitch.metrics.human_distance import correlation
from capswitch.metrics.uncertainty import bootstrap_scores, compare, interval, percentile_interval
from capswitch.report.curves import PARTIAL_OFF_POLICY, Curve, Point, curves_of, mean_score
from capswitch.report.estimates import Row

_CLAIM_COLUMNS = (
    *("model", "rival", "measure", "split"),
    *("difference", "low", "high", "from", "to", "caution"),
)
_RHO_COLUMNS = ("model", "method", "human", "accuracy", "diversity", "rho", "low", "high")
_NARROWEST = 1.0  # points of self-CIDEr that two curves must share
_STEPS = 50


def claims(points: Sequence[Point], rows: Sequence[Row]) -> pd.DataFrame:
    """Partial off-policy learning minus each rival."""
    models = dict.fromkeys(row.model for row in rows if row.method == PARTIAL_OFF_POLICY)
    lines = (
        _without_misleading_test({"model": model, **line}, rows)
        for model in models
        for line in (*_heights(curves_of(points, model)), *_on_test(rows, model))
    )
    return pd.DataFrame(lines).reindex(columns=_CLAIM_COLUMNS).round(4)


def _without_misleading_test(claim: dict[str, Any], rows: Sequence[Row]) -> dict[str, Any]:
    """Return the claim, with a caution in place of its figures if either side's score has one."""
    score = "set_cider" if claim["measure"] == "curve_height" else claim["measure"]
    for row in rows:
        is_side = row.model == claim["model"] and row.method in (PARTIAL_OFF_POLICY, claim["rival"])
        if is_side and score in row.cautions:
            names = {key: claim[key] for key in ("model", "rival", "measure", "split")}
            return names | {"caution": row.cautions[score]}
    return claim


def _heights(curves: Sequence[Curve]) -> Iterator[dict[str, Any]]:
    """The mean gap in set CIDEr at equal self-CIDEr, where both curves have been measured."""
    chosen: dict[str, Curve] = {}
    for curve in sorted(curves, key=lambda curve: curve.selected):
        chosen[curve.method] = curve
    ours = chosen.pop(PARTIAL_OFF_POLICY)
    for method in dict.fromkeys(curve.method for curve in curves):
        if method == "human" or method not in chosen or len(chosen[method].knots) < 2:
            continue
        pair = (ours, chosen[method])
        spans = [[mean_score(knot, "self_cider") for knot in curve.knots] for curve in pair]
        first, last = max(map(min, spans)), min(map(max, spans))
        line: dict[str, Any] = {"rival": method, "measure": "curve_height", "split": "val"}
        if last - first >= _NARROWEST:
            heights = [_mean_heights(curve, np.linspace(first, last, _STEPS)) for curve in pair]
            observed, *others = heights[0] - heights[1]
            line |= {"difference": observed, **percentile_interval(np.array(others))._asdict()}
            line |= {"from": first, "to": last}
        yield line


def _mean_heights(curve: Curve, places: Values) -> Values:
    """As measured, and then in each resample of the images. Knots are joined by straight lines."""

    def values(score: str) -> Values:
        seeds = ([point.columns[score] for point in knot] for knot in curve.knots)
        return np.array([[np.mean([c.value for c in n]), *bootstrap_scores(n)] for n in seeds]).T

    drawn = zip(values("self_cider"), values("set_cider"), strict=True)
    return np.array([np.interp(places, np.sort(x), y[np.argsort(x)]).mean() for x, y in drawn])


def _seeds(rows: Sequence[Row], model: str) -> dict[str, list[Columns]]:
    found = defaultdict(list)
    for row in rows:
        if row.model == model and "set_cider" in row.columns:
            found[row.method].append(row.columns)
    return found


def _on_test(rows: Sequence[Row], model: str) -> Iterator[dict[str, Any]]:
    rivals = _seeds(rows, model)
    ours = rivals.pop(PARTIAL_OFF_POLICY)
    for rival, theirs in rivals.items():
        for score in ("human_distance", "rho", "set_cider", "self_cider"):
            if score in ours[0]:
                difference, span, _ = compare(*([n[score] for n in s] for s in (ours, theirs)))
                named = {"rival": rival, "measure": score, "split": "test"}
                yield named | {"difference": difference, **span._asdict()}


def pairings() -> Iterator[tuple[str, str | None, str | None]]:
    """The paper's, as (human point, accuracy, diversity), and then each measure alone."""
    yield from ((point, "set_cider", "self_cider") for point in HUMAN_POINTS)
    yield "human", "set_cider", "mbleu_4"
    for accuracy in list(SET_ACCURACY)[1:]:
        yield from (("human", accuracy, diversity) for diversity in ("self_cider", "mbleu_4"))
    yield from (("human", accuracy, "exp_mbleu_4") for accuracy in SET_ACCURACY)
    yield from (("human", "set_cider", None), ("human", None, "self_cider"))


def correlations(rows: Sequence[Row]) -> pd.DataFrame:
    people = {point: seeds[0] for point, seeds in _seeds(rows, "human").items()}

    def lines() -> Iterator[list[Any]]:
        for model in dict.fromkeys(row.model for row in rows if people and row.model != "human"):
            for method, seeds in _seeds(rows, model).items():
                for point, accuracy, diversity in pairings():
                    if accuracy is None or accuracy in seeds[0].keys() & people[point].keys():
                        measures = [each for each in (accuracy, diversity) if each]
                        found: list[Column] = [
                            correlation(each, people[point], *measures) for each in seeds
                        ]
                        rho = np.mean([column.value for column in found])
                        yield [model, method, point, accuracy, diversity, rho, *interval(found)]

    return pd.DataFrame(lines(), columns=_RHO_COLUMNS).round(4)
