"""Choose each method's cell on validation."""

from collections.abc import Mapping


def choose_cell(scores: Mapping[str, Mapping[str, float]], cider_floor: float) -> str:
    """The highest R@1 among cells that keep the floor; if none does, the highest CIDEr."""
    sound = [name for name in scores if scores[name]["cider"] >= cider_floor]
    if not sound:
        return max(scores, key=lambda name: scores[name]["cider"])
    return max(sound, key=lambda name: (scores[name]["r_at_1"], scores[name]["cider"]))
