"""Validation cells, joined into curves of accuracy against diversity."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from capswitch.metrics.columns import Columns

PARTIAL_OFF_POLICY = "partial_off_policy"


class Point(NamedTuple):
    model: str
    method: str
    settings: Mapping[str, Any]
    axis: str | None  # the setting that varies along its curve; none for a point that stands alone
    leaves_rl: bool  # at 0 on that axis, the method is plain RL
    selected: bool
    scores: Mapping[str, float]
    columns: Columns  # set_cider and self_cider


class Curve(NamedTuple):
    method: str
    fixed: Mapping[str, Any]  # the settings that do not vary
    knots: list[list[Point]]  # each with a point for every seed

    @property
    def selected(self) -> int:
        return sum(p.selected and p.method == self.method for knot in self.knots for p in knot)


def mean_score(knot: Sequence[Point], score: str) -> float:
    return fmean(point.scores[score] for point in knot)


def curves_of(points: Iterable[Point], model: str) -> list[Curve]:
    """The human curve comes last. A point that stands alone is a curve of one knot."""
    own = [point for point in points if point.model == model]
    knots: dict[tuple[Any, ...], dict[float, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in sorted(own, key=lambda point: point.method == "human"):
        if point.axis:
            fixed = {key: value for key, value in point.settings.items() if key != point.axis}
            family = () if point.method == "dial" else fixed.items()  # each seed has its own cell
            knots[point.method, *family][point.settings[point.axis]].append(point)
        elif point.selected:
            knots[point.method,][0].append(point)
    curves = []
    for (method, *fixed_items), found in knots.items():
        if next(iter(found.values()))[0].leaves_rl:
            found.setdefault(0, knots["rl",][0])
        curves.append(Curve(method, dict(fixed_items), [found[value] for value in sorted(found)]))
    return curves
