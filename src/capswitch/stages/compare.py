"""Stage `compare`: try one method's settings on validation, and caption test with the chosen."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from capswitch.config.job_params import Compare
from capswitch.core.files import write_document
from capswitch.core.progress import say
from capswitch.core.registry import SAMPLERS, trained_as
from capswitch.metrics.cider_d import text_cider
from capswitch.metrics.evaluation import System as Captions
from capswitch.metrics.scoring import Scored, score_systems
from capswitch.models.captioner import Captioner
from capswitch.stages.decode_test import choose
from capswitch.stages.finetune import tune_grid
from capswitch.stages.shared.generate import described, generate, generate_all
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import GRID, list_systems, read_captions, write_captions
from capswitch.stages.shared.scoring import entries, evaluation_of, score_captions, write_scores
from capswitch.stages.shared.systems import System, switched
from capswitch.stages.shared.task import RESULTS, Task
from capswitch.switch.selection import Bounds


class _Trial:
    def __init__(self, inputs: Inputs, rule: str) -> None:
        self.inputs, self.task, self.rule = inputs, inputs.task, rule
        self.evaluation = evaluation_of(inputs, "val")
        self.captions: dict[str, Captions] = {}
        self.descriptions: dict[str, Any] = {}
        self.scored = Scored({}, {}, {})
        self.chosen: dict[str, str] = {}
        self.warnings: list[str] = []
        self.tested: dict[str, Any] = {}

    def validate(self, systems: Iterable[System], base: Captions) -> None:
        """Score them on validation, and choose each method's cell."""
        task, captions = self.task, {}
        for system in systems:
            say(f"{task.job.id}: {system.name}")
            captions[system.name] = replace(generate(self.inputs, system, "val"), base=base)
            write_captions(task.out, system.name, self.evaluation.ids, captions[system.name])
            self.descriptions[system.name] = described(self.inputs, system)
        scored = score_captions(task, self.evaluation, captions)
        self.scored = scored._replace(columns=self.scored.columns | scored.columns)
        self.captions |= captions
        listed = entries(self.evaluation, captions, self.descriptions, scored)
        chosen, warnings = choose(task, listed, self._bounds(base), self.rule)
        self.chosen, self.warnings = self.chosen | chosen, self.warnings + warnings

    def _bounds(self, base: Captions) -> Bounds:
        evaluation, rule = self.evaluation, self.task.params.select
        metrics = ["chair"] * (rule.max_chair_rise is not None)
        columns = score_systems(evaluation, metrics, {"": replace(base, sets=())}).columns[""]
        scores = {key: column.value for key, column in columns.items()}
        scores["cider"] = text_cider(evaluation.references, evaluation.official(base.captions))
        return Bounds.of(scores, rule.min_cider_share, rule.max_chair_rise)

    def test(self, systems: Iterable[System]) -> None:
        kept = [system for system in systems if system.name in self.chosen.values()]
        self.tested |= generate_all(self.inputs, kept, "test", self.task.out / "test")


def run(task: Task) -> None:
    inputs, own = Inputs(task), task.params.compare
    assert own
    trial = _Trial(inputs, own.rule)
    if own.cells:
        base = read_captions(task.folder("captions"), "rl", trial.evaluation.ids)
        trial.validate(_cells(inputs, own), base)
        trial.test(_cells(inputs, own))
    if own.switch_on:
        folder = retrained(task, trial.chosen[own.method]) if own.method else task.folder("ce")
        model = inputs.model(Captioner, folder)
        if own.method:
            base = trial.captions[trial.chosen[own.method]]
        else:
            base = generate(inputs, System("ce", {}, model, model.classifier), "val")
        tune_grid(inputs, model, folder.relative_to(RESULTS).as_posix(), task.out / GRID)
        trial.validate(_switches(task, own, model), base)
        trial.test(_switches(task, own, model))
    write_scores(task, trial.evaluation, trial.captions, trial.descriptions, trial.scored)
    list_systems(task.out / "test", "test", trial.tested)
    selection = {"chosen": trial.chosen, "warnings": trial.warnings}
    write_document(task.out / "selection.json", "selection", selection)


def retrained(task: Task, cell: str) -> Path:
    return task.folders("retrained")[
        f"{task.params.model}-seed{task.params.seed}-{trained_as(cell)}"
    ]


def _switches(task: Task, own: Compare, model: Captioner) -> Iterator[System]:
    """Each also names the models that its base was trained with."""
    used = {k: v for _, cell in own.cells for k, v in cell.items() if k.endswith("_model")}
    for system in switched(task.out / GRID, model, str(own.switch_on)):
        settings = system.description["settings"] | used
        yield system._replace(description=system.description | {"settings": settings})


def _cells(inputs: Inputs, own: Compare) -> Iterator[System]:
    """One model at a time."""
    if own.method:
        for ending, settings in own.cells:
            model = inputs.model(Captioner, retrained(inputs.task, own.method + ending))
            description = {"method": own.method, "base": "rl", "settings": settings}
            yield System(own.method + ending, description, model, model.classifier)
        return
    sampler = str(own.sampler)
    for base in filter(inputs.task.has, ("ce", "rl")):
        model = inputs.model(Captioner, base)
        method = sampler if SAMPLERS[sampler].single else f"{base}+{sampler}"
        for ending, settings in own.cells:
            description = {"method": method, "base": base, "settings": settings, "decoder": sampler}
            yield System(method + ending, description, model, model.classifier)
