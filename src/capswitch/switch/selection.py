"""Choose each method's cell on validation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from capswitch.core.errors import CapswitchError

RERANKED = "reranked"  # the one method that has no classifier, and a rule, of its own
DISTILLED = "distilled"  # a captioner that has been taught the choices of `reranked`
PROMPTED = "prompted"  # a chat model as it came, asked for distinctive detail


def main_switch(methods: Sequence[str]) -> str:
    """The one that the dial turns: the paper's best, or else the last."""
    return next((each for each in ("wft_bp", "sft") if each in methods), methods[-1])


class Bounds(NamedTuple):
    """What a cell must keep on validation."""

    cider: float  # the least
    chair_i: float | None = None  # the most

    @classmethod
    def of(cls, base: Mapping[str, float], share: float, chair_rise: float | None) -> "Bounds":
        if chair_rise is None:
            return cls(share * base["cider"])
        if "chair_i" not in base:
            raise CapswitchError(
                "select bounds chair_i, which could not be computed. logs/score_val says why. "
                "Mend that, or set the bound to null."
            )
        return cls(share * base["cider"], base["chair_i"] + chair_rise)

    def allows_invention(self, cell: Mapping[str, float]) -> bool:
        return self.chair_i is None or cell["chair_i"] <= self.chair_i


def choose_cell(scores: Mapping[str, Mapping[str, float]], bounds: Bounds) -> str:
    """The highest R@1 within the bounds. Failing that, the nearest to them, invention first."""
    truthful = [name for name in scores if bounds.allows_invention(scores[name])]
    if not truthful:
        return min(scores, key=lambda name: scores[name]["chair_i"])
    sound = [name for name in truthful if scores[name]["cider"] >= bounds.cider]
    if not sound:
        return max(truthful, key=lambda name: scores[name]["cider"])
    return max(sound, key=lambda name: (scores[name]["r_at_1"], scores[name]["cider"]))


def nearest_to_people(scores: Mapping[str, Mapping[str, float]]) -> str:
    """With one reference for each image there is no human curve: then accuracy times diversity."""

    def cost(name: str) -> float:
        cell = scores[name]
        return cell.get("human_distance", -cell["set_cider"] * cell["self_cider"])

    return min(scores, key=cost)


def choose_cells(
    scored: Mapping[str, Mapping[str, Any]], bounds: Bounds, rule: str = "r_at_1"
) -> dict[str, str]:
    """By method, of systems that each have a description and scores."""
    cells: defaultdict[str, dict[str, Mapping[str, float]]] = defaultdict(dict)
    for name, each in scored.items():
        cells[each["system"]["method"]][name] = each["scores"]
    if rule == "human_curve":
        return {method: nearest_to_people(cells[method]) for method in cells}
    return {method: choose_cell(cells[method], bounds) for method in cells}
