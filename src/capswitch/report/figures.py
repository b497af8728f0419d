"""The report's figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from numpy.typing import ArrayLike, NDArray

from capswitch.report.names import model_name
from capswitch.report.report_data import ReportData
from capswitch.report.styles import add_legend, method_style, new_figure
from capswitch.switch.selection import is_contrastive

_MAX_BINS = 200
_BINS_SHOWN = 10
_WRONG_WORDS = 5
_MAX_METHODS_IN_NARROW_FIGURE = 7


def _num_bins(num_words: int) -> int:
    """Return the paper's 200, or fewer for a small vocabulary, whose bins would hold few words."""
    return min(num_words, _MAX_BINS, max(_BINS_SHOWN + 1, num_words // 12))


def frequency_shares(counts: Sequence[int]) -> NDArray[np.float64]:
    """Return the percentage of tokens in each of the first bins of words, and then in the rest.

    `counts` has how often each word was sampled, with the commonest word of the corpus first.
    """
    totals = [part.sum() for part in np.array_split(np.array(counts), _num_bins(len(counts)))]
    shown = np.array([*totals[:_BINS_SHOWN], sum(totals[_BINS_SHOWN:])], dtype=np.float64)
    return 100 * shown / max(1.0, float(shown.sum()))


def word_frequencies(data: ReportData, model: str) -> Figure:
    """Draw how each system's sampled tokens spread over frequent and rare words."""
    runs = [data.word_counts[run] for run in data.runs_of(model)]
    num_words = len(runs[0]["words"])
    words_per_bin = round(num_words / _num_bins(num_words))
    xlabel = f"{num_words:,} words by frequency, about {words_per_bin} to a bin"
    figure, axes = new_figure(model_name(model), xlabel, "Share of tokens, %")
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.3)
    for method in runs[0]["counts"]:
        shares = np.mean([frequency_shares(run["counts"][method]) for run in runs], axis=0)
        bins = range(1, len(shares))
        rest_x = len(shares) + 0.5
        style = method_style(method) | {"markersize": 5, "linewidth": 1}
        axes.plot(bins, shares[:-1], **style)
        axes.plot(rest_x, shares[-1], **(style | {"label": None}))
    axes.set_xticks([*bins, rest_x], [*bins, "rest"])
    axes.yaxis.set_major_locator(FixedLocator([0, 0.1, 0.3, 1, 2, 5, 10, 20, 50, 100]))
    axes.yaxis.set_major_formatter("{x:g}")
    add_legend(axes)
    return figure


def bias_product_loss(tuned_prob: ArrayLike, frozen_prob: float) -> NDArray[np.float64]:
    """Return the BP loss, given each model's probability of the true word.

    Five wrong words share the rest of each model's probability evenly.
    """
    right = np.asarray(tuned_prob) * frozen_prob
    wrong = (1 - np.asarray(tuned_prob)) * (1 - frozen_prob) / _WRONG_WORDS
    loss: NDArray[np.float64] = -np.log(right / (right + wrong))
    return loss


def losses(methods: Sequence[str]) -> Figure:
    """Draw the formula of each loss in the study against the probability of the true word."""
    figure, axes = new_figure("The loss of one word", "Probability of the true word", "Loss")
    probs = np.linspace(0.005, 1, 100)
    axes.plot(probs, -np.log(probs), color="#222222", linestyle="--", label="Cross-entropy")
    if "wft" in methods:
        for frozen_prob, colour in ((0.1, "#003f63"), (0.5, "#0072b2"), (0.9, "#56b4e9")):
            label = f"BP, where RL gives it {frozen_prob}"
            axes.plot(probs, bias_product_loss(probs, frozen_prob), color=colour, label=label)
    for method, weights in (("focal", 1 - probs), ("anti_focal", 1 + probs)):
        if method in methods:
            style = method_style(method) | {"marker": None, "linestyle": ":"}
            axes.plot(probs, -weights * np.log(probs), **style)
    add_legend(axes)
    return figure


def trade_off(data: ReportData, model: str, *, compact: bool = False) -> Figure:
    """Draw R@1 against CIDEr for the validation cells of each method, and for the dial.

    A compact figure fits half a page, and leaves out the comparisons and `contrastive`.
    """
    summary = data.summary
    cells = summary[(summary["split"] == "val") & (summary["model"] == model)]
    is_on_other_model = cells["method"].str.contains("+", regex=False)
    cells = cells[~is_on_other_model | cells["method"].map(is_contrastive)]
    if compact:
        cells = cells[~cells["method"].isin(data.compared)]
    wide = not compact and cells["method"].nunique() > _MAX_METHODS_IN_NARROW_FIGURE
    figure, axes = new_figure(model_name(model), "Validation CIDEr", "Validation R@1", wide=wide)
    # A cell that babbles would squeeze all others into a corner.
    cells = cells[cells["selected"] | (cells["cider"] >= 0.5 * cells["cider"].max())]
    dial = data.dial[data.dial["run"].isin(data.runs_of(model))]
    if len(dial):
        curve = dial.groupby("detail")[["cider", "r_at_1"]].mean()
        axes.plot(*curve.T.values, ".-", color="#222222", linewidth=1, label="The dial")
        offset = {"xytext": (5, 4), "textcoords": "offset points"}
        for detail, cider, recall in curve.iloc[[0, -1]].itertuples():
            axes.annotate(f"{detail:g}", (cider, recall), fontsize=7, **offset)
    hollow = {"label": None, "fillstyle": "none", "markersize": 5, "alpha": 0.7}
    for method, rows in cells.groupby("method", sort=False):
        style = method_style(method) | {"linestyle": ""}
        chosen, others = rows[rows["selected"]], rows[~rows["selected"]]
        axes.plot(chosen["cider"], chosen["r_at_1"], markersize=8, zorder=3, **style)
        axes.plot(others["cider"], others["r_at_1"], **(style | hollow))
    add_legend(axes, wide=wide)
    return figure


def training(data: ReportData, model: str) -> Figure:
    """Draw validation CIDEr through CE and then RL, with a line for each seed."""
    figure, axes = new_figure(model_name(model), "Step", "Validation CIDEr, greedy")
    for index, run in enumerate(data.runs_of(model)):
        earlier_steps = 0
        for stage, curves in data.curves.items():
            curve = curves[curves["run"] == run]
            style = method_style(stage) | {"markersize": 3}
            if index > 0:
                style["label"] = None  # the legend names each stage once
            axes.plot(earlier_steps + curve["step"], curve["val_cider"], **style)
            earlier_steps += max(curve["step"], default=0)
    add_legend(axes)
    return figure
