"""Validation cells, joined into curves of accuracy against diversity."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

from capswitch.metrics.columns import Columns

PARTIAL_OFF_POLICY = "partial_off_policy"


class Point(NamedTuple):
    """The validation scores of one method, at one setting and seed."""

    model: str
    method: str
    settings: Mapping[str, Any]
    axis: str | None  # the setting that varies along its curve; none for a point that stands alone
    leaves_rl: bool  # at 0 on that axis the method is plain RL, so its curve starts there
    selected: bool  # validation chose this setting
    scores: Mapping[str, float]
    columns: Columns  # set_cider and self_cider


class Curve(NamedTuple):
    """A method's points as one of its settings varies."""

    method: str
    fixed: Mapping[str, Any]  # the settings that do not vary
    knots: list[list[Point]]  # for each value of the setting, a point for every seed

    @property
    def points(self) -> list[Point]:
        return [point for knot in self.knots for point in knot]

    @property
    def times_selected(self) -> int:
        """For how many seeds validation chose a point of this curve, other than plain RL."""
        return sum(point.selected and point.method == self.method for point in self.points)

    def means(self, score: str) -> list[float]:
        """Return the score at each knot, as a mean over seeds."""
        return [fmean(point.scores[score] for point in knot) for knot in self.knots]


def curves_of(points: Iterable[Point], model: str) -> list[Curve]:
    """Return a model's curves, the human one last. A chosen point with no axis is a curve too."""
    model_points = [point for point in points if point.model == model]
    model_points.sort(key=lambda point: point.method == "human")
    # (method, fixed settings) -> the value of the setting that varies -> a point for each seed
    grouped: dict[tuple[str, tuple[Any, ...]], dict[float, list[Point]]]
    grouped = defaultdict(lambda: defaultdict(list))
    for point in model_points:
        if point.axis:
            grouped[point.method, _fixed_settings(point)][point.settings[point.axis]].append(point)
        elif point.selected:
            grouped[point.method, ()][0].append(point)
    curves = []
    for (method, fixed), knots in grouped.items():
        first_knot = next(iter(knots.values()))
        if first_knot[0].leaves_rl:
            knots.setdefault(0, grouped["rl", ()][0])
        curves.append(Curve(method, dict(fixed), [knots[value] for value in sorted(knots)]))
    return curves


def _fixed_settings(point: Point) -> tuple[tuple[str, Any], ...]:
    """Return the settings that tell the point's curve from the method's other curves."""
    if point.method == "dial":  # each seed turns another cell, yet they make one curve
        return ()
    return tuple((key, value) for key, value in point.settings.items() if key != point.axis)
