"""Choose each method's cell on validation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

RERANKED = "reranked"  # the one method that has no classifier, and a rule, of its own
PROMPTED = "prompted"  # a chat model as it came, asked for distinctive detail


def main_switch(methods: Sequence[str]) -> str:
    """The one that the dial turns: the paper's best, or else the last."""
    return next((each for each in ("wft_bp", "sft") if each in methods), methods[-1])


def choose_cell(scores: Mapping[str, Mapping[str, float]], cider_floor: float) -> str:
    """The highest R@1 among cells that keep the floor; if none does, the highest CIDEr."""
    sound = [name for name in scores if scores[name]["cider"] >= cider_floor]
    if not sound:
        return max(scores, key=lambda name: scores[name]["cider"])
    return max(sound, key=lambda name: (scores[name]["r_at_1"], scores[name]["cider"]))


def nearest_to_people(scores: Mapping[str, Mapping[str, float]]) -> str:
    """With one reference for each image there is no human curve: then accuracy times diversity."""

    def cost(name: str) -> float:
        cell = scores[name]
        return cell.get("human_distance", -cell["set_cider"] * cell["self_cider"])

    return min(scores, key=cost)


def choose_cells(
    scored: Mapping[str, Mapping[str, Any]], cider_floor: float, rule: str = "r_at_1"
) -> dict[str, str]:
    """By method, of systems that each have a description and scores."""
    cells: defaultdict[str, dict[str, Mapping[str, float]]] = defaultdict(dict)
    for name, each in scored.items():
        cells[each["system"]["method"]][name] = each["scores"]
    if rule == "human_curve":
        return {method: nearest_to_people(cells[method]) for method in cells}
    return {method: choose_cell(cells[method], cider_floor) for method in cells}
