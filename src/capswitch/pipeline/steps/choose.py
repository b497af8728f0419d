"""Stage `decode_test`: choose each method's cell on validation, and decode only those."""

from typing import Any

from capswitch.files import read_document, write_document
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import read_scores, write_captions
from capswitch.pipeline.steps.decode import decode
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.reranking import rerank_split
from capswitch.pipeline.steps.systems import all_systems
from capswitch.switch.bundle import dial
from capswitch.switch.selection import RERANKED, choose_cells, main_switch


def decode_chosen(task: Task) -> None:
    scored, rule = read_scores(task.input("val")), task.params["select"]
    cider = scored["rl"]["scores"]["cider"]
    floor = rule["min_cider_share"] * cider
    chosen, warnings = _choose(task, scored, floor, "Try lower rates.")
    inputs = Inputs(task)
    decode(task, "test", only=list(chosen.values()), inputs=inputs)
    if "rerank" in task.params:
        cells = read_scores(task.input("dial"), RERANKED)
        remedy = "Add lower values to rerank.detail, or raise select.reranked_cider_loss."
        best, more = _choose(task, cells, (1 - rule["reranked_cider_loss"]) * cider, remedy)
        name = best[RERANKED]
        _rerank(inputs, chosen[main_switch(list(chosen))], name, cells[name]["system"])
        chosen, warnings = chosen | best, warnings + more
    selection = {"cider_floor": floor, "chosen": chosen, "warnings": warnings}
    write_document(task.out / "selection.json", "selection", selection)


def _choose(
    task: Task, scored: dict[str, Any], floor: float, remedy: str
) -> tuple[dict[str, str], list[str]]:
    chosen = choose_cells(scored, floor)
    warnings = [
        f"{task.job.name}: no {method} cell keeps a validation CIDEr of {floor:.1f}, so the most "
        f"accurate one is shown. {remedy}"
        for method, name in chosen.items()
        if scored[name]["system"]["settings"] and scored[name]["scores"]["cider"] < floor
    ]
    return chosen, warnings


def _rerank(inputs: Inputs, switch: str, name: str, description: dict[str, Any]) -> None:
    _, _, model, tuned = next(each for each in all_systems(inputs) if each.name == switch)
    settings, split, out = description["settings"], inputs.split("test", model), inputs.task.out
    classifier = dial(model.classifier, tuned, settings["detail"])
    (captions,) = rerank_split(inputs, model, classifier, split, [settings])
    write_captions(out, name, [example.id for example in split.examples], captions)
    listed = read_document(out / "systems.json", "systems")
    listed["systems"][name] = description
    write_document(out / "systems.json", "systems", listed)
