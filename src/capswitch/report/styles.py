"""What all figures share."""

import zlib
from typing import Any

from matplotlib.figure import Figure

from capswitch.report.names import plain_method_name

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with a shape of its own.
_STYLES = {
    "references": ("#222222", "*"),
    "human": ("#222222", "*"),
    "ce": ("#999999", "s"),
    "rl": ("#d55e00", "D"),
    "sft": ("#56b4e9", "^"),
    "wft": ("#009e73", "v"),
    "wft_bp": ("#0072b2", "o"),
    "reranked": ("#cc79a7", "P"),
    "distilled": ("#e69f00", "P"),
    "contrastive": ("#6a3d9a", "P"),
    "dial": ("#0072b2", "."),
    "partial_off_policy": ("#d55e00", "o"),
    "entropy": ("#009e73", "v"),
    "count_bonus": ("#cc79a7", "<"),
    "weighted_reward": ("#8c6d31", ">"),
    "temperature": ("#56b4e9", "+"),
    "top_k": ("#e69f00", "x"),
    "top_p": ("#999999", "1"),
    "diverse_beam": ("#6a3d9a", "2"),
    "tau_norm": ("#e69f00", "X"),
    "focal": ("#8c6d31", "<"),
    "anti_focal": ("#6a3d9a", ">"),
    "nucleus": ("#999999", "p"),
    "cider_btw": ("#e69f00", "s"),
    "nli": ("#009e73", "s"),
    "disc_cap": ("#6a3d9a", "h"),
    "joint_ce": ("#56b4e9", "d"),
    "only_ce": ("#8c6d31", "d"),
    "clip_reward": ("#222222", "X"),
}


def method_style(method: str) -> dict[str, Any]:
    """Return the colour, marker and label of a method, as keywords of `axes.plot`.

    A switch on a retrained model takes that model's colour. A plug-in borrows a style by its name.
    """
    base, _, name = method.rpartition("+")
    styles = list(_STYLES.values())
    borrowed = styles[zlib.crc32(name.encode()) % len(styles)]
    colour, marker = _STYLES.get(name, borrowed)
    if base not in ("", "ce", "rl"):
        colour, marker = method_style(base)["color"], "X"
    return {"color": colour, "marker": marker, "label": plain_method_name(method)}


def new_figure(title: str, xlabel: str, ylabel: str, *, wide: bool = False) -> tuple[Figure, Any]:
    """Return an empty figure and its axes, in the report's style."""
    figure = Figure(figsize=(8.6, 4.6) if wide else (4.6, 4.0), layout="constrained")
    axes = figure.add_subplot()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    return figure, axes


def add_legend(axes: Any, *, wide: bool = False) -> None:
    """Add a legend beside a wide figure, or below any other, and freeze the layout."""
    location = "outside right upper" if wide else "outside lower center"
    axes.figure.legend(loc=location, ncols=1 if wide else 2, fontsize=8, frameon=False)
    # Lay it out once, and not again for each format.
    axes.figure.draw_without_rendering()
    axes.figure.set_layout_engine("none")
