"""Stage `finetune`: a classifier file for each cell of the grid, and never a second body."""

import time
from dataclasses import asdict
from pathlib import Path

from capswitch.files import write_document
from capswitch.models.captioner import Captioner
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.switch.finetune import Grid
from capswitch.switch.tuning import grid_cells


def finetune(task: Task) -> None:
    inputs = Inputs(task)
    tune_grid(inputs, inputs.model(Captioner, "rl"), task.job.needs["rl"].job, task.out)


def tune_grid(inputs: Inputs, model: Captioner, base_job: str, folder: Path) -> None:
    task, settings = inputs.task, inputs.task.params["finetune"]
    started = time.monotonic()
    cells = grid_cells(settings["methods"], settings)
    grid = Grid(
        model,
        cells,
        noisy=settings["procedure"] == "noisy",
        clip=settings["clip"],
        precision=task.params["precision"],
    )
    batches = inputs.batches(model, settings, task.params["seed"], "finetune")
    for name, classifier in grid.train(batches, settings["epochs"], task.job.id).items():
        classifier.save(folder / f"{name}.safetensors")
    task.notes["grid_seconds"] = round(time.monotonic() - started, 1)
    listed = {
        name: {"tuning": name.partition("-")[0], "settings": asdict(cell)}
        for name, cell in cells.items()
    }
    write_document(folder / "grid.json", "grid", {"base": base_job, "cells": listed})
