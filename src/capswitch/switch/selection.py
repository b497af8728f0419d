"""Choose each method's cell, which is one combination of its settings, by validation scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from capswitch.core.errors import CapswitchError

RERANKED = "reranked"  # a listener chooses among a wide beam's captions; stores no classifier
DISTILLED = "distilled"  # a captioner that has been taught the choices of `reranked`
PROMPTED = "prompted"  # a chat model as it came, asked for distinctive detail
CONTRASTIVE = "contrastive"  # decoded against the image's look-alikes; stores no classifier
SEES_OTHER_PICTURES = (
    "contrastive sees the other pictures of its split, which no other row does. R@K ranks those "
    "same pictures, so any gain holds only for pictures that are captioned together."
)


def is_contrastive(method: str | None) -> bool:
    """Return whether it is `contrastive`, alone or on top of another, as 'contrastive+wft_bp'."""
    return method is not None and method.partition("+")[0] == CONTRASTIVE


def main_switch(methods: Sequence[str]) -> str:
    """Return the method whose classifier the dial mixes in: wft_bp, else sft, else the last."""
    for method in ("wft_bp", "sft"):
        if method in methods:
            return method
    return methods[-1]


class Bounds(NamedTuple):
    """The CIDEr floor and the CHAIR ceiling that a cell must keep to on validation."""

    cider: float
    chair_i: float | None = None

    @classmethod
    def from_base(
        cls, base: Mapping[str, float], share: float, chair_rise: float | None
    ) -> "Bounds":
        """Return bounds of `share` times the base model's CIDEr and its CHAIR plus `chair_rise`."""
        if chair_rise is None:
            return cls(share * base["cider"])
        if "chair_i" not in base:
            raise CapswitchError(
                "select bounds chair_i, which could not be computed. logs/score_val says why. "
                "Mend that, or set the bound to null."
            )
        return cls(share * base["cider"], base["chair_i"] + chair_rise)

    def within_chair_ceiling(self, scores: Mapping[str, float]) -> bool:
        """Return whether a cell's CHAIR, its rate of invented objects, is within the ceiling."""
        return self.chair_i is None or scores["chair_i"] <= self.chair_i


def choose_cell(scores: Mapping[str, Mapping[str, float]], bounds: Bounds) -> str:
    """Return the name of the cell with the highest R@1 within the bounds.

    If none is within the CHAIR ceiling, it is the one with the lowest CHAIR. If none of those
    within it reaches the CIDEr floor, it is the one of them with the highest CIDEr.
    """
    within_chair = [name for name in scores if bounds.within_chair_ceiling(scores[name])]
    if not within_chair:
        return min(scores, key=lambda name: scores[name]["chair_i"])
    within_both = [name for name in within_chair if scores[name]["cider"] >= bounds.cider]
    if not within_both:
        return max(within_chair, key=lambda name: scores[name]["cider"])
    return max(within_both, key=lambda name: (scores[name]["r_at_1"], scores[name]["cider"]))


def nearest_to_people(scores: Mapping[str, Mapping[str, float]]) -> str:
    """Return the name of the cell nearest to people's curve of accuracy against diversity.

    One reference for each image gives no such curve. Then the highest product of the two wins.
    """

    def cost(name: str) -> float:
        cell = scores[name]
        return cell.get("human_distance", -cell["set_cider"] * cell["self_cider"])

    return min(scores, key=cost)


def choose_cells(
    scored: Mapping[str, Mapping[str, Any]], bounds: Bounds, rule: str = "r_at_1"
) -> dict[str, str]:
    """Return the name of each method's chosen cell.

    `scored` maps a cell's name to its description, under "system", and its "scores".
    """
    by_method: defaultdict[str, dict[str, Mapping[str, float]]] = defaultdict(dict)
    for name, entry in scored.items():
        method = entry["system"]["method"]
        by_method[method][name] = entry["scores"]
    if rule == "human_curve":
        return {method: nearest_to_people(scores) for method, scores in by_method.items()}
    return {method: choose_cell(scores, bounds) for method, scores in by_method.items()}
