"""Choose each method's cell by its validation scores, and warn if none keeps to the bounds."""

from collections.abc import Mapping
from typing import Any

from capswitch.config import schema
from capswitch.config.job_params import SwitchBounds
from capswitch.stages.shared.outputs import read_scores
from capswitch.stages.shared.task import Task
from capswitch.switch.selection import Bounds, choose_cells


def switch_bounds(base_scores: Mapping[str, float], select: SwitchBounds | schema.Select) -> Bounds:
    """Return the CIDEr floor and CHAIR ceiling for the switch and the comparisons."""
    return Bounds.from_base(base_scores, select.min_cider_share, select.max_chair_rise)


def reranking_bounds(task: Task, select: schema.Select) -> Bounds:
    """Return the CIDEr floor and CHAIR ceiling for reranked and distilled."""
    rl_scores = read_scores(task.folder("scores"))["rl"]["scores"]
    return Bounds.from_base(rl_scores, 1 - select.reranked_cider_loss, select.reranked_chair_rise)


def choose(
    task: Task,
    entries: dict[str, Any],
    bounds: Bounds,
    rule: str = "r_at_1",
    remedy: str = "Try lower rates.",
) -> tuple[dict[str, str], list[str]]:
    """Return the name of each method's cell, and warnings. `entries` are as `read_scores` gives."""
    chosen = choose_cells(entries, bounds, rule)
    warnings = []
    for method, name in chosen.items():
        if rule != "r_at_1" or not entries[name]["system"]["settings"]:
            continue
        if not bounds.within_chair_ceiling(entries[name]["scores"]):
            warnings.append(
                f"{task.job.name}: no {method} cell keeps validation CHAIRi to "
                f"{bounds.chair_i:.1f}, so the one that invents least is shown."
            )
        elif entries[name]["scores"]["cider"] < bounds.cider:
            warnings.append(
                f"{task.job.name}: no {method} cell keeps a validation CIDEr of "
                f"{bounds.cider:.1f}, so the most accurate one is shown. {remedy}"
            )
    return chosen, warnings
