"""The report's figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from numpy.typing import ArrayLike, NDArray

from capswitch.report.names import model_name
from capswitch.report.report_data import ReportData
from capswitch.report.styles import canvas, legend, style

_MOST_BINS, _BINS_SHOWN = 200, 10
_WRONG_WORDS = 5
_METHODS_IN_A_LEGEND = 7


def _bins(words: int) -> int:
    """The paper's 200. A small vocabulary gets fewer, or those shown would hold few words."""
    return min(words, _MOST_BINS, max(_BINS_SHOWN + 1, words // 12))


def frequency_shares(counts: Sequence[int]) -> NDArray[np.float64]:
    """Of words in order of frequency: the percentage of tokens in each first bin, and the rest."""
    bins = [part.sum() for part in np.array_split(np.array(counts), _bins(len(counts)))]
    shown = np.array([*bins[:_BINS_SHOWN], sum(bins[_BINS_SHOWN:])], dtype=np.float64)
    return 100 * shown / max(1.0, float(shown.sum()))


def word_frequencies(data: ReportData, model: str) -> Figure:
    runs = [data.word_counts[run] for run in data.runs_of(model)]
    words = len(runs[0]["words"])
    across = f"{words:,} words by frequency, about {round(words / _bins(words))} to a bin"
    figure, axes = canvas(model_name(model), across, "Share of tokens, %")
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.3)
    for name in runs[0]["counts"]:
        shares = np.mean([frequency_shares(run["counts"][name]) for run in runs], axis=0)
        look = style(name) | {"markersize": 5, "linewidth": 1}
        axes.plot(range(1, len(shares)), shares[:-1], **look)
        axes.plot(len(shares) + 0.5, shares[-1], **look | {"label": None})
    axes.set_xticks([*range(1, len(shares)), len(shares) + 0.5], [*range(1, len(shares)), "rest"])
    axes.yaxis.set_major_locator(FixedLocator([0, 0.1, 0.3, 1, 2, 5, 10, 20, 50, 100]))
    axes.yaxis.set_major_formatter("{x:g}")
    legend(axes)
    return figure


def bias_product_loss(own: ArrayLike, frozen: float) -> NDArray[np.float64]:
    """Given each model's probability of the true word, with five others sharing the rest."""
    right = np.asarray(own) * frozen
    wrong = (1 - np.asarray(own)) * (1 - frozen) / _WRONG_WORDS
    loss: NDArray[np.float64] = -np.log(right / (right + wrong))
    return loss


def losses(methods: Sequence[str]) -> Figure:
    figure, axes = canvas("The loss of one word", "Probability of the true word", "Loss")
    own = np.linspace(0.005, 1, 100)
    axes.plot(own, -np.log(own), color="#222222", linestyle="--", label="Cross-entropy")
    for frozen, colour in ((0.1, "#003f63"), (0.5, "#0072b2"), (0.9, "#56b4e9")):
        if "wft" in methods:
            label = f"BP, where RL gives it {frozen}"
            axes.plot(own, bias_product_loss(own, frozen), color=colour, label=label)
    for method, factor in (("focal", 1 - own), ("anti_focal", 1 + own)):
        if method in methods:
            look = style(method) | {"marker": None, "linestyle": ":"}
            axes.plot(own, -factor * np.log(own), **look)
    legend(axes)
    return figure


def trade_off(data: ReportData, model: str) -> Figure:
    summary = data.summary
    cells = summary[(summary["split"] == "val") & (summary["model"] == model)]
    cells = cells[~cells["method"].str.contains("+", regex=False)]
    wide = cells["method"].nunique() > _METHODS_IN_A_LEGEND
    figure, axes = canvas(model_name(model), "Validation CIDEr", "Validation R@1", wide=wide)
    # A cell that babbles would squeeze all others into a corner.
    cells = cells[cells["selected"] | (cells["cider"] >= 0.5 * cells["cider"].max())]
    turned = data.dial[data.dial["run"].isin(data.runs_of(model))]
    if len(turned):
        curve = turned.groupby("detail")[["cider", "r_at_1"]].mean()
        axes.plot(*curve.T.values, ".-", color="#222222", linewidth=1, label="The dial")
        for detail, *place in curve.iloc[[0, -1]].itertuples():
            offset = {"xytext": (5, 4), "textcoords": "offset points"}
            axes.annotate(f"{detail:g}", place, fontsize=7, **offset)
    for method, rows in cells.groupby("method", sort=False):
        look, chosen, others = style(method), rows[rows["selected"]], rows[~rows["selected"]]
        axes.plot(chosen["cider"], chosen["r_at_1"], linestyle="", markersize=8, **look, zorder=3)
        hollow = {"label": None, "fillstyle": "none", "markersize": 5, "alpha": 0.7}
        axes.plot(others["cider"], others["r_at_1"], linestyle="", **look | hollow)
    legend(axes, wide=wide)
    return figure


def training(data: ReportData, model: str) -> Figure:
    figure, axes = canvas(model_name(model), "Step", "Validation CIDEr, greedy")
    for number, run in enumerate(data.runs_of(model)):
        before = 0
        for stage, curves in data.curves.items():
            curve = curves[curves["run"] == run]
            look = style(stage) | {"markersize": 3} | ({"label": None} if number else {})
            axes.plot(before + curve["step"], curve["val_cider"], **look)
            before += max(curve["step"], default=0)
    legend(axes)
    return figure
