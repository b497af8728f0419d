"""Stage `decode_test`: choose each method's cell on validation, and decode only those."""

from typing import Any

from capswitch.core.files import read_document, write_document
from capswitch.stages.shared.generate import generate_all, generate_reranked, timed
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import (
    list_systems,
    read_captions,
    read_scores,
    read_selection,
    write_captions,
)
from capswitch.stages.shared.systems import System, all_systems
from capswitch.stages.shared.task import Task
from capswitch.switch.bundle import dial
from capswitch.switch.selection import RERANKED, Bounds, choose_cells, main_switch


def run(task: Task) -> None:
    scored, rule = read_scores(task.folder("scores")), task.params.select
    bounds = Bounds.of(scored["rl"]["scores"], rule.min_cider_share, rule.max_chair_rise)
    chosen, warnings = choose(task, scored, bounds)
    inputs = Inputs(task)
    ids = inputs.ids("test")
    systems = {each.name: each for each in all_systems(inputs) if each.name in chosen.values()}
    listed = generate_all(inputs, [systems[name] for name in chosen.values()], "test", task.out)
    if task.params.rerank:
        reranked, more = chosen_reranked(task, systems[chosen[main_switch(list(chosen))]])
        name, listed[name], model, classifier = reranked
        with timed(inputs, "test", name):
            settings = [reranked.description["settings"]]
            (captions,) = generate_reranked(inputs, model, classifier, "test", settings)
        write_captions(task.out, name, ids, captions)
        chosen, warnings = chosen | {RERANKED: name}, warnings + more
    # These have captioned the test images themselves, with their models at hand.
    for folder in (*task.folders("distilled").values(), *task.folders("compared").values()):
        theirs = read_selection(folder)
        for name, each in read_document(folder / "test/systems.json", "systems")["systems"].items():
            write_captions(task.out, name, ids, read_captions(folder / "test", name, ids))
            listed[name] = each
        chosen, warnings = chosen | theirs["chosen"], warnings + theirs["warnings"]
    list_systems(task.out, "test", listed)
    selection = {"cider_floor": bounds.cider, "chosen": chosen, "warnings": warnings}
    write_document(task.out / "selection.json", "selection", selection)


def own_bounds(task: Task) -> Bounds:
    """Those of our methods."""
    base, rule = read_scores(task.folder("scores"))["rl"]["scores"], task.params.select
    return Bounds.of(base, 1 - rule.reranked_cider_loss, rule.reranked_chair_rise)


def chosen_reranked(task: Task, switch: System) -> tuple[System, list[str]]:
    """The cell, with the classifier that proposes its candidates, and warnings."""
    cells = read_scores(task.folder("dial"), RERANKED)
    remedy = "Add lower values to rerank.detail, or raise select.reranked_cider_loss."
    best, warnings = choose(task, cells, own_bounds(task), remedy=remedy)
    description = cells[best[RERANKED]]["system"]
    turned = dial(switch.model.classifier, switch.classifier, description["settings"]["detail"])
    return System(best[RERANKED], description, switch.model, turned), warnings


def choose(
    task: Task,
    scored: dict[str, Any],
    bounds: Bounds,
    rule: str = "r_at_1",
    remedy: str = "Try lower rates.",
) -> tuple[dict[str, str], list[str]]:
    """Each method's cell, and warnings."""
    chosen, warnings = choose_cells(scored, bounds, rule), []
    for method, name in chosen.items():
        if rule != "r_at_1" or not scored[name]["system"]["settings"]:
            continue
        if not bounds.allows_invention(scored[name]["scores"]):
            warnings.append(
                f"{task.job.name}: no {method} cell keeps validation CHAIRi to "
                f"{bounds.chair_i:.1f}, so the one that invents least is shown."
            )
        elif scored[name]["scores"]["cider"] < bounds.cider:
            warnings.append(
                f"{task.job.name}: no {method} cell keeps a validation CIDEr of "
                f"{bounds.cider:.1f}, so the most accurate one is shown. {remedy}"
            )
    return chosen, warnings
