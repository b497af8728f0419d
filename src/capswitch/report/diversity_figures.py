"""The second paper's figures: accuracy against diversity, of whole splits and of single images."""

import random
from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from capswitch.metrics import HUMAN_POINTS, SET_ACCURACY
from capswitch.report.curves import PARTIAL_OFF_POLICY, Curve, curves_of, mean_score
from capswitch.report.names import SET_SCORES, model_name, plain_method_name
from capswitch.report.report_data import ReportData
from capswitch.report.styles import canvas, legend, style

_SCATTERED = 100
_LEAST_ON_LOG_AXIS = 0.1


def diagrams(data: ReportData, model: str) -> Iterator[tuple[str, Figure]]:
    """One for each pair of metrics. A metric that validation lacks has the test rows alone."""
    curves = [c for c in curves_of(data.points, model) if _is_shown(data, c.method)]
    for accuracy in filter(data.has, SET_ACCURACY):
        measured = all(accuracy in p.scores for c in curves for knot in c.knots for p in knot)
        for diversity in ("self_cider", "mbleu_4"):
            title = f"{model_name(model)}, {'validation' if measured else 'test'}"
            across = "self-CIDEr" if diversity == "self_cider" else "100 - mBLEU-4"
            figure, axes = canvas(title, across, SET_SCORES[accuracy], wide=True)
            lines = (
                _swept(curves, accuracy, diversity)
                if measured
                else _tested(data, model, accuracy, diversity)
            )
            for method, label, xs, ys in lines:
                if diversity == "mbleu_4":
                    xs = [max(_LEAST_ON_LOG_AXIS, 100 - x) for x in xs]
                axes.plot(xs, ys, **_line_style(method, len(xs), label))
            if diversity == "mbleu_4":
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" * (f"{x:e}"[0] in "2357"))
            legend(axes, wide=True)
            yield f"{accuracy}-{diversity}", figure


Line = tuple[str, str, list[float], list[float]]  # method, label, diversities, accuracies


def _is_shown(data: ReportData, method: str) -> bool:
    curved = {point.method for point in data.points if point.axis}
    switches = (data.featured, f"{PARTIAL_OFF_POLICY}+{data.featured}")
    return method in {"ce", "rl", "reranked", *switches, *curved}


def _swept(curves: list[Curve], accuracy: str, diversity: str) -> Iterator[Line]:
    for curve in curves:
        kin = [each.fixed for each in curves if each.method == curve.method]
        own = [str(v) for key, v in curve.fixed.items() if any(n.get(key) != v for n in kin)]
        passed_over = bool(own) and not curve.selected
        xs, ys = ([mean_score(knot, n) for knot in curve.knots] for n in (diversity, accuracy))
        label = ", ".join([plain_method_name(curve.method), *own])
        yield curve.method + "?" * passed_over, label, xs, ys


def _tested(data: ReportData, model: str, accuracy: str, diversity: str) -> Iterator[Line]:
    shown = [(model, n, [n]) for n in data.methods if _is_shown(data, n)]
    for owner, method, parts in (*shown, ("human", "human", list(HUMAN_POINTS))):
        xs, ys = ([data.estimate(owner, p, n) for p in parts] for n in (diversity, accuracy))
        if all(each is not None for each in (*xs, *ys)):
            label = plain_method_name(method)
            yield method, label, [x["mean"] for x in xs], [y["mean"] for y in ys]


def _line_style(method: str, knots: int, label: str) -> dict[str, Any]:
    """A method with a question mark is a variant that validation passed over."""
    own = style(method.rstrip("?")) | {"label": label, "linewidth": 1, "markersize": 5}
    if method.endswith("?"):
        marker = "^sD"[len(label) % 3]
        return own | {"fillstyle": "none", "linestyle": "-.", "marker": marker, "linewidth": 0.6}
    if knots == 1:
        return own | {"linestyle": "", "markersize": 8, "zorder": 4, "fillstyle": _fill(method)}
    if method in (PARTIAL_OFF_POLICY, "human"):
        return own | {"linewidth": 2.2, "markersize": 9 if method == "human" else 6, "zorder": 3}
    return own | {"linestyle": {"ce+": ":", "rl+": "--"}.get(method[:3], "-")}


def _fill(method: str) -> str:
    return "left" if method.startswith("ce+") else "full"


def scatter(data: ReportData, model: str) -> Figure:
    figure, axes = canvas(model_name(model), "self-CIDEr", SET_SCORES["set_cider"])
    count = len(data.test)
    images = random.Random(0).sample(range(count), min(count, _SCATTERED))
    drawn = set()
    for row in data.rows:
        wanted = row.method in ("human", "rl", PARTIAL_OFF_POLICY) and row.method not in drawn
        if wanted and row.model in (model, "human") and "set_cider" in row.columns:
            drawn.add(row.method)
            places = (row.columns[each].per_image()[images] for each in ("self_cider", "set_cider"))
            look = style(row.method) | ({"color": "#0072b2"} if row.method == "rl" else {})
            axes.plot(*places, linestyle="", markersize=3.5, alpha=0.7, **look)
    legend(axes)
    return figure
