"""Stage `finetune`: a classifier file for each cell of the grid, and never a second body."""

import time
from dataclasses import asdict
from pathlib import Path

from capswitch.core.files import write_document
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
    grid = Grid(
        model,
        cells,
        noisy=settings.procedure == "noisy",
        clip=settings.clip,
        precision=task.params.precision,
    )
    batches = inputs.batches(model, settings, task.params.seed, "finetune")
    for name, classifier in grid.train(batches, settings.epochs, task.job.id).items():
        classifier.save(folder / f"{name}.safetensors")
    task.notes["grid_seconds"] = round(time.monotonic() - started, 1)
    listed = {
        name: {"tuning": name.partition("-")[0], "settings": asdict(cell)}
        for name, cell in cells.items()
    }
    write_document(folder / "grid.json", "grid", {"base": base_job, "cells": listed})
