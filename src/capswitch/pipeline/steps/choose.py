"""Stage `decode_test`: choose each method's cell on validation, and decode only those."""

from typing import Any

from capswitch.files import read_document, write_document
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import read_scores
from capswitch.pipeline.steps.decode import decode_all, list_systems
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.reranking import rerank_split
from capswitch.pipeline.steps.said import read_said, write_said
from capswitch.pipeline.steps.systems import all_systems
from capswitch.switch.bundle import dial
from capswitch.switch.selection import RERANKED, choose_cells, main_switch


def decode_chosen(task: Task) -> None:
    scored, rule = read_scores(task.input("val")), task.params["select"]
    cider = scored["rl"]["scores"]["cider"]
    floor = rule["min_cider_share"] * cider
    chosen, warnings = choose(task, scored, floor)
    inputs = Inputs(task)
    ids = [example.id for example in inputs.corpus.split("test")]
    systems = {system.name: system for system in all_systems(inputs)}
    listed = decode_all(inputs, [systems[name] for name in chosen.values()], "test", task.out)
    if "rerank" in task.params:
        cells = read_scores(task.input("dial"), RERANKED)
        remedy = "Add lower values to rerank.detail, or raise select.reranked_cider_loss."
        best, more = choose(task, cells, (1 - rule["reranked_cider_loss"]) * cider, remedy=remedy)
        name, (_, _, model, tuned) = best[RERANKED], systems[chosen[main_switch(list(chosen))]]
        listed[name] = cells[name]["system"]
        settings, split = listed[name]["settings"], inputs.split("test", model)
        classifier = dial(model.classifier, tuned, settings["detail"])
        write_said(task.out, name, ids, *rerank_split(inputs, model, classifier, split, [settings]))
        chosen, warnings = chosen | best, warnings + more
    # The comparisons have captioned the test images themselves, with their models at hand.
    for folder in (task.input(role) for role in task.job.needs if role.startswith("compare/")):
        theirs = read_document(folder / "selection.json", "selection")
        for name, each in read_document(folder / "test/systems.json", "systems")["systems"].items():
            write_said(task.out, name, ids, read_said(folder / "test", name, ids))
            listed[name] = each
        chosen, warnings = chosen | theirs["chosen"], warnings + theirs["warnings"]
    list_systems(task.out, "test", listed)
    selection = {"cider_floor": floor, "chosen": chosen, "warnings": warnings}
    write_document(task.out / "selection.json", "selection", selection)


def choose(
    task: Task,
    scored: dict[str, Any],
    floor: float,
    rule: str = "r_at_1",
    remedy: str = "Try lower rates.",
) -> tuple[dict[str, str], list[str]]:
    """Each method's cell, and warnings."""
    chosen = choose_cells(scored, floor, rule)
    warnings = [
        f"{task.job.name}: no {method} cell keeps a validation CIDEr of {floor:.1f}, so the most "
        f"accurate one is shown. {remedy}"
        for method, name in chosen.items()
        if rule == "r_at_1"
        and scored[name]["system"]["settings"]
        and scored[name]["scores"]["cider"] < floor
    ]
    return chosen, warnings
