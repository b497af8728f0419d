"""Stage `finetune`: a classifier file for each cell of the grid, and never a second body."""

import time
from dataclasses import asdict
from pathlib import Path

from capswitch.core.files import write_document
from capswitch.data.features.store import FeatureStore
from capswitch.models.captioner import Captioner
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.task import Task
from capswitch.switch.finetune import Grid
from capswitch.switch.losses import grid_cells


def run(task: Task) -> None:
    inputs = Inputs(task)
    tune_grid(inputs, inputs.model(Captioner, "rl"), f"rl/{task.job.name}", task.out)


def tune_grid(inputs: Inputs, model: Captioner, base_job: str, folder: Path) -> None:
    task, settings = inputs.task, inputs.params.finetune
    started = time.monotonic()
    cells = grid_cells(settings.methods, dict(settings))
    batches, states = inputs.batches(model, settings, task.params.seed, "finetune"), None
    if task.has("states"):
        from capswitch.stages.states import stored_states  # brings transformers

        states = stored_states(FeatureStore(task.file("states")), batches)
    # A cell has its weights and Adam's two moments. Groups give the results that one grid would.
    names, size = list(cells), model.classifier.in_budget(task.context.classifier_gigabytes, 3)
    for first in range(0, len(names), size):
        grid = Grid(
            model,
            {name: cells[name] for name in names[first : first + size]},
            noisy=settings.procedure == "noisy",
            clip=settings.clip,
            precision=task.params.precision,
            states=states,
        )
        for name, classifier in grid.train(batches, settings.epochs, task.job.id).items():
            classifier.save(folder / f"{name}.safetensors")
        del grid, classifier
    task.notes["grid_seconds"] = round(time.monotonic() - started, 1)
    listed = {
        name: {"tuning": name.partition("-")[0], "settings": asdict(cell)}
        for name, cell in cells.items()
    }
    write_document(folder / "grid.json", "grid", {"base": base_job, "cells": listed})
