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


def style(method: str) -> dict[str, Any]:
    """A method on another base looks like itself, or like that base if it is a switch."""
    base, _, own = method.rpartition("+")
    known = list(_STYLES.values())
    colour, marker = _STYLES.get(own, known[zlib.crc32(own.encode()) % len(known)])
    if base not in ("", "ce", "rl"):
        colour, marker = style(base)["color"], "X"
    return {"color": colour, "marker": marker, "label": plain_method_name(method)}


def canvas(title: str, across: str, up: str, *, wide: bool = False) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8.6, 4.6) if wide else (4.6, 4.0), layout="constrained")
    axes = figure.add_subplot()
    axes.set(xlabel=across, ylabel=up)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    return figure, axes


def legend(axes: Any, *, wide: bool = False) -> None:
    """Never over the data: beside a wide figure, and below any other."""
    place = "outside right upper" if wide else "outside lower center"
    axes.figure.legend(loc=place, ncols=1 if wide else 2, fontsize=8, frameon=False)
    # Lay it out once, and not again for each format.
    axes.figure.draw_without_rendering()
    axes.figure.set_layout_engine("none")
