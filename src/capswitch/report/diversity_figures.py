"""The figures of Shi et al.: accuracy against diversity, of whole splits and of single images."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from capswitch.metrics import HUMAN_POINTS, SET_ACCURACY
from capswitch.report.curves import PARTIAL_OFF_POLICY, Curve, curves_of
from capswitch.report.names import SET_SCORES, model_name, plain_method_name
from capswitch.report.report_data import ReportData
from capswitch.report.styles import add_legend, method_style, new_figure

_MAX_SCATTER_IMAGES = 100
_MIN_ON_LOG_AXIS = 0.1


class _Line(NamedTuple):
    """One curve of a diagram."""

    method: str
    label: str
    diversities: list[float]
    accuracies: list[float]
    is_passed_over: bool = False  # a variant of the method that validation never chose


def diversity_diagrams(data: ReportData, model: str) -> Iterator[tuple[str, Figure]]:
    """Yield a name and a figure for each pair of an accuracy and a diversity metric.

    They show the validation curves, or the test rows for a metric that validation lacks.
    """
    curves = [curve for curve in curves_of(data.points, model) if _is_shown(data, curve.method)]
    points = [point for curve in curves for point in curve.points]
    for accuracy in filter(data.has, SET_ACCURACY):
        on_validation = all(accuracy in point.scores for point in points)
        title = f"{model_name(model)}, {'validation' if on_validation else 'test'}"
        for diversity in ("self_cider", "mbleu_4"):
            if on_validation:
                lines = _validation_lines(curves, accuracy, diversity)
            else:
                lines = _test_lines(data, model, accuracy, diversity)
            yield f"{accuracy}-{diversity}", _diagram(title, lines, accuracy, diversity)


def _diagram(title: str, lines: Iterator[_Line], accuracy: str, diversity: str) -> Figure:
    """Draw accuracy against diversity. mBLEU is turned round, so that more is more diverse."""
    is_mbleu = diversity == "mbleu_4"
    xlabel = "100 - mBLEU-4" if is_mbleu else "self-CIDEr"
    figure, axes = new_figure(title, xlabel, SET_SCORES[accuracy], wide=True)
    for line in lines:
        xs = line.diversities
        if is_mbleu:
            xs = [max(_MIN_ON_LOG_AXIS, 100 - x) for x in xs]
        axes.plot(xs, line.accuracies, **_line_style(line))
    if is_mbleu:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(_minor_tick_label)
    add_legend(axes, wide=True)
    return figure


def _minor_tick_label(x: float, _position: int) -> str:
    """Label the ticks at 2, 3, 5 and 7 times a power of ten, as all would overlap."""
    first_digit = f"{x:e}"[0]
    return f"{x:g}" if first_digit in "2357" else ""


def _is_shown(data: ReportData, method: str) -> bool:
    """Return whether the diagrams show the method: the main ones, and any that has a curve."""
    with_curves = {point.method for point in data.points if point.axis}
    switches = (data.featured, f"{PARTIAL_OFF_POLICY}+{data.featured}")
    return method in {"ce", "rl", "reranked", *switches, *with_curves}


def _validation_lines(curves: list[Curve], accuracy: str, diversity: str) -> Iterator[_Line]:
    """Yield a line for each curve, labelled with the settings that set it apart in its method."""
    for curve in curves:
        variants = [other for other in curves if other.method == curve.method]
        distinguishing = []
        for key, value in curve.fixed.items():
            if any(variant.fixed.get(key) != value for variant in variants):
                distinguishing.append(str(value))
        label = ", ".join([plain_method_name(curve.method), *distinguishing])
        is_passed_over = bool(distinguishing) and not curve.times_selected
        yield _Line(
            curve.method, label, curve.means(diversity), curve.means(accuracy), is_passed_over
        )


def _test_lines(data: ReportData, model: str, accuracy: str, diversity: str) -> Iterator[_Line]:
    """Yield a single point for each method that has both test scores, and the human curve."""
    rows_by_method = {name: [(model, name)] for name in data.methods if _is_shown(data, name)}
    rows_by_method["human"] = [("human", point) for point in HUMAN_POINTS]
    for method, rows in rows_by_method.items():
        xs = [data.estimate(*row, diversity) for row in rows]
        ys = [data.estimate(*row, accuracy) for row in rows]
        if all(estimate is not None for estimate in xs + ys):
            label = plain_method_name(method)
            yield _Line(method, label, [x["mean"] for x in xs], [y["mean"] for y in ys])


def _line_style(line: _Line) -> dict[str, Any]:
    """Return the keywords of `axes.plot` for a line."""
    method = line.method
    style = method_style(method) | {"label": line.label, "linewidth": 1, "markersize": 5}
    if line.is_passed_over:
        marker = "^sD"[len(line.label) % 3]  # so that a method's variants tend to differ
        return style | {"fillstyle": "none", "linestyle": "-.", "marker": marker, "linewidth": 0.6}
    if len(line.diversities) == 1:
        fill = "left" if method.startswith("ce+") else "full"
        return style | {"linestyle": "", "markersize": 8, "zorder": 4, "fillstyle": fill}
    if method in (PARTIAL_OFF_POLICY, "human"):
        return style | {"linewidth": 2.2, "markersize": 9 if method == "human" else 6, "zorder": 3}
    return style | {"linestyle": {"ce+": ":", "rl+": "--"}.get(method[:3], "-")}


def image_scatter(data: ReportData, model: str) -> Figure:
    """Draw set CIDEr against self-CIDEr for single test images, by each method's first seed."""
    figure, axes = new_figure(model_name(model), "self-CIDEr", SET_SCORES["set_cider"])
    num_images = len(data.test)
    images = random.Random(0).sample(range(num_images), min(num_images, _MAX_SCATTER_IMAGES))
    to_draw = {"human", "rl", PARTIAL_OFF_POLICY}
    for row in data.rows:
        if row.method in to_draw and row.model in (model, "human") and "set_cider" in row.columns:
            to_draw.remove(row.method)
            xs = row.columns["self_cider"].per_image()[images]
            ys = row.columns["set_cider"].per_image()[images]
            style = method_style(row.method)
            if row.method == "rl":
                style["color"] = "#0072b2"  # its usual colour is that of partial off-policy too
            axes.plot(xs, ys, linestyle="", markersize=3.5, alpha=0.7, **style)
    add_legend(axes)
    return figure
