"""Stage `finetune`: a classifier file for each cell of the grid, and never a second body."""

from dataclasses import asdict

from capswitch.files import write_document
from capswitch.models.captioner import Captioner
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.switch.finetune import Grid
from capswitch.switch.tuning import grid_cells


def finetune(task: Task) -> None:
    inputs, settings = Inputs(task), task.params["finetune"]
    model = inputs.model(Captioner, "rl")
    cells = grid_cells(settings["methods"], settings)
    grid = Grid(
        model,
        cells,
        noisy=settings["procedure"] == "noisy",
        clip=settings["clip"],
        precision=task.params["precision"],
    )
    batches = inputs.batches(model, settings, task.params["seed"])
    for name, classifier in grid.train(batches, settings["epochs"], task.job.id).items():
        classifier.save(task.out / f"{name}.safetensors")
    listed = {
        name: {"tuning": name.partition("-")[0], "settings": asdict(cell)}
        for name, cell in cells.items()
    }
    write_document(
        task.out / "grid.json", "grid", {"base": task.job.needs["rl"].job, "cells": listed}
    )
