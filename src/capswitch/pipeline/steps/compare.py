"""Stage `compare`: try one method's settings on validation, and caption test with the chosen."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from capswitch.decoding import SAMPLERS
from capswitch.files import write_document
from capswitch.metrics.cider_d import text_cider
from capswitch.metrics.evaluation import System as Said
from capswitch.metrics.scoring import Scored
from capswitch.models.captioner import Captioner
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import GRID, read_captions
from capswitch.pipeline.steps.choose import choose
from capswitch.pipeline.steps.decode import decode_all, list_systems
from capswitch.pipeline.steps.finetune import tune_grid
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.measures import evaluation_of
from capswitch.pipeline.steps.said import write_said
from capswitch.pipeline.steps.score import entries, score_said, write_scores
from capswitch.pipeline.steps.speaking import described, speak
from capswitch.pipeline.steps.systems import System, switched
from capswitch.progress import say


class _Trial:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.task = inputs, inputs.task
        self.evaluation = evaluation_of(inputs, "val")
        self.said: dict[str, Said] = {}
        self.descriptions: dict[str, Any] = {}
        self.scored = Scored({}, {}, {})
        self.chosen: dict[str, str] = {}
        self.warnings: list[str] = []
        self.tested: dict[str, Any] = {}

    def run(self, systems: Iterable[System], base: Said) -> dict[str, str]:
        """Score them on validation, and return each method's choice."""
        task, said = self.task, {}
        for system in systems:
            say(f"{task.job.id}: {system.name}")
            said[system.name] = replace(speak(self.inputs, system, "val"), base=base)
            write_said(task.out, system.name, self.evaluation.ids, said[system.name])
            self.descriptions[system.name] = described(system, task.params)
        scored = score_said(task, self.evaluation, said)
        self.scored = scored._replace(columns=self.scored.columns | scored.columns)
        self.said |= said
        cider = text_cider(self.evaluation.references, self.evaluation.official(base.captions))
        floor = task.params["select"]["min_cider_share"] * cider
        listed = entries(self.evaluation, said, self.descriptions, scored)
        chosen, warnings = choose(task, listed, floor, task.params["compare"]["rule"])
        self.chosen, self.warnings = self.chosen | chosen, self.warnings + warnings
        return chosen

    def test(self, systems: Iterable[System]) -> None:
        kept = [system for system in systems if system.name in self.chosen.values()]
        self.tested |= decode_all(self.inputs, kept, "test", self.task.out / "test")


def compare(task: Task) -> None:
    inputs, own = Inputs(task), task.params["compare"]
    trial, body = _Trial(inputs), "ce"
    captions = read_captions(task.input("said").parent, "rl", trial.evaluation.ids)
    base = Said(captions, captions)
    if "cells" in own:
        chosen = trial.run(_cells(inputs), base)
        trial.test(_cells(inputs))
    if "method" in own:
        name = chosen[own["method"]]
        base, body = trial.said[name], "model" + name.removeprefix(own["method"])
    if "switch_on" in own:
        model = inputs.model(Captioner, body)
        if body == "ce":
            base = speak(inputs, System("ce", {}, model, model.classifier), "val")
        tune_grid(inputs, model, task.job.needs[body].job, task.out / GRID)
        trial.run(_switches(task, model), base)
        trial.test(_switches(task, model))
    write_scores(task, trial.evaluation, trial.said, trial.descriptions, trial.scored)
    list_systems(task.out / "test", "test", trial.tested)
    selection = {"chosen": trial.chosen, "warnings": trial.warnings}
    write_document(task.out / "selection.json", "selection", selection)


def _switches(task: Task, model: Captioner) -> Iterator[System]:
    """Each also names the models that its base was trained with."""
    own = task.params["compare"]
    used = {k: v for _, cell in own.get("cells", ()) for k, v in cell.items() if "_model" in k}
    for system in switched(task.out / GRID, model, own["switch_on"]):
        settings = system.description["settings"] | used
        yield system._replace(description=system.description | {"settings": settings})


def _cells(inputs: Inputs) -> Iterator[System]:
    """One model at a time."""
    own = inputs.task.params["compare"]
    if method := own.get("method"):
        for ending, settings in own["cells"]:
            model = inputs.model(Captioner, f"model{ending}")
            description = {"method": method, "base": "rl", "settings": settings}
            yield System(method + ending, description, model, model.classifier)
        return
    sampler = own["sampler"]
    for base in (name for name in ("ce", "rl") if name in inputs.task.job.needs):
        model = inputs.model(Captioner, base)
        method = f"{base}+{sampler}" if sampler in SAMPLERS else sampler
        for ending, settings in own["cells"]:
            description = {"method": method, "base": base, "settings": settings, "decoder": sampler}
            yield System(method + ending, description, model, model.classifier)
