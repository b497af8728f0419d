"""Test the claims of Shi et al. for partial off-policy learning, each with its interval."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from capswitch.metrics import HUMAN_POINTS, SET_ACCURACY
from capswitch.metrics.columns import Columns, Values
from capswitch.metrics.human_distance import correlation
from capswitch.metrics.uncertainty import bootstrap_scores, compare, interval, percentile_interval
from capswitch.report.curves import PARTIAL_OFF_POLICY, Curve, Point, curves_of
from capswitch.report.estimates import Row

_CLAIM_COLUMNS = (
    *("model", "rival", "measure", "split"),
    *("difference", "low", "high", "from", "to", "caution"),
)
_RHO_COLUMNS = ("model", "method", "human", "accuracy", "diversity", "rho", "low", "high")
_MIN_OVERLAP = 1.0  # points of self-CIDEr that two curves must share
_NUM_PROBES = 50  # the values of self-CIDEr at which two curves are compared


def claims(points: Sequence[Point], rows: Sequence[Row]) -> pd.DataFrame:
    """Return partial off-policy learning minus each rival, by model and measure."""
    records = []
    for model in dict.fromkeys(row.model for row in rows if row.method == PARTIAL_OFF_POLICY):
        for claim in (*_curve_gaps(curves_of(points, model)), *_test_differences(rows, model)):
            records.append(_without_misleading_test({"model": model, **claim}, rows))
    return pd.DataFrame(records).reindex(columns=_CLAIM_COLUMNS).round(4)


def _without_misleading_test(claim: dict[str, Any], rows: Sequence[Row]) -> dict[str, Any]:
    """Return the claim, with a caution in place of its figures if either side's score has one."""
    score = "set_cider" if claim["measure"] == "curve_height" else claim["measure"]
    for row in rows:
        is_side = row.model == claim["model"] and row.method in (PARTIAL_OFF_POLICY, claim["rival"])
        if is_side and score in row.cautions:
            names = {key: claim[key] for key in ("model", "rival", "measure", "split")}
            return names | {"caution": row.cautions[score]}
    return claim


def _curve_gaps(curves: Sequence[Curve]) -> Iterator[dict[str, Any]]:
    """Yield a claim for each rival that has a curve on validation."""
    # Of a method's curves, the one that validation chose most often comes last, and stays.
    by_times_selected = sorted(curves, key=lambda curve: curve.times_selected)
    curve_by_method = {curve.method: curve for curve in by_times_selected}
    off_policy = curve_by_method[PARTIAL_OFF_POLICY]
    for method in dict.fromkeys(curve.method for curve in curves):
        rival = curve_by_method[method]
        if method not in ("human", PARTIAL_OFF_POLICY) and len(rival.knots) > 1:
            names = {"rival": method, "measure": "curve_height", "split": "val"}
            yield names | _gap(off_policy, rival)


def _gap(curve: Curve, rival: Curve) -> dict[str, Any]:
    """Return the mean gap in set CIDEr at equal self-CIDEr, or {} if the curves barely overlap."""
    diversities, rival_diversities = curve.means("self_cider"), rival.means("self_cider")
    start = max(min(diversities), min(rival_diversities))
    stop = min(max(diversities), max(rival_diversities))
    if stop - start >= _MIN_OVERLAP:
        probes = np.linspace(start, stop, _NUM_PROBES)
        gaps = _mean_heights(curve, probes) - _mean_heights(rival, probes)
        low, high = percentile_interval(gaps[1:])
        return {"difference": gaps[0], "low": low, "high": high, "from": start, "to": stop}
    return {}


def _mean_heights(curve: Curve, probes: Values) -> Values:
    """Return the curve's mean set CIDEr at these values of self-CIDEr, [1 + resamples].

    Knots are joined by straight lines.
    """
    heights = []
    for x, y in zip(_knots(curve, "self_cider"), _knots(curve, "set_cider"), strict=True):
        heights.append(np.interp(probes, np.sort(x), y[np.argsort(x)]).mean())
    return np.array(heights)


def _knots(curve: Curve, score: str) -> Values:
    """Return the knots' scores as measured, and then in each resample: [1 + resamples, knots]."""
    by_knot = []
    for knot in curve.knots:
        seeds = [point.columns[score] for point in knot]
        measured = np.mean([column.value for column in seeds])
        by_knot.append([measured, *bootstrap_scores(seeds)])
    return np.array(by_knot).T


def _set_scores_by_method(rows: Sequence[Row], model: str) -> dict[str, list[Columns]]:
    """Return the columns of each seed, for the model's methods that have sets."""
    by_method = defaultdict(list)
    for row in rows:
        if row.model == model and "set_cider" in row.columns:
            by_method[row.method].append(row.columns)
    return by_method


def _test_differences(rows: Sequence[Row], model: str) -> Iterator[dict[str, Any]]:
    """Yield a claim for each rival and score on the test split."""
    rivals = _set_scores_by_method(rows, model)
    seeds = rivals.pop(PARTIAL_OFF_POLICY)
    for rival, rival_seeds in rivals.items():
        for score in ("human_distance", "rho", "set_cider", "self_cider"):
            if score not in seeds[0]:
                continue
            result = compare([seed[score] for seed in seeds], [seed[score] for seed in rival_seeds])
            names = {"rival": rival, "measure": score, "split": "test"}
            yield names | {"difference": result.difference, **result.interval._asdict()}


def _pairings() -> list[tuple[str, str | None, str | None]]:
    """Return each (human point, accuracy, diversity) for rho: the paper's, then each one alone."""
    pairings: list[tuple[str, str | None, str | None]] = []
    pairings += [(point, "set_cider", "self_cider") for point in HUMAN_POINTS]
    pairings.append(("human", "set_cider", "mbleu_4"))
    for accuracy in SET_ACCURACY:
        if accuracy != "set_cider":
            pairings += [("human", accuracy, "self_cider"), ("human", accuracy, "mbleu_4")]
    pairings += [("human", accuracy, "exp_mbleu_4") for accuracy in SET_ACCURACY]
    pairings += [("human", "set_cider", None), ("human", None, "self_cider")]
    return pairings


def correlations(rows: Sequence[Row]) -> pd.DataFrame:
    """Return rho with people, by model, method and pairing of measures."""
    human = {point: seeds[0] for point, seeds in _set_scores_by_method(rows, "human").items()}
    records = []
    if human:
        for model in dict.fromkeys(row.model for row in rows if row.model != "human"):
            for method, seeds in _set_scores_by_method(rows, model).items():
                records += [[model, method, *record] for record in _rho_records(seeds, human)]
    return pd.DataFrame(records, columns=_RHO_COLUMNS).round(4)


def _rho_records(seeds: Sequence[Columns], human: Mapping[str, Columns]) -> Iterator[list[Any]]:
    """Yield each pairing that was measured, with one method's rho and its interval."""
    for point, accuracy, diversity in _pairings():
        if accuracy and not (accuracy in seeds[0] and accuracy in human[point]):
            continue
        measures = [measure for measure in (accuracy, diversity) if measure]
        columns = [correlation(seed, human[point], *measures) for seed in seeds]
        rho = np.mean([column.value for column in columns])
        yield [point, accuracy, diversity, rho, *interval(columns)]
