"""Stage `finetune`: a classifier file for each cell of the grid, and never a second body."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from capswitch.config import schema
from capswitch.config.job_params import (
    WordLimit,
)
from capswitch.config.schema import Section
from capswitch.core.files import (
    write_document,
)
from capswitch.core.registry import (
    CLASSIFIER_LOSSES,
)
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import (
    Components,
    body,
    named,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task
from capswitch.stages.states import stored_states

if TYPE_CHECKING:
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.inputs import Inputs

VERSION = 1


class Params(Section):
    model: str
    seed: int
    precision: str
    vocabulary: WordLimit
    finetune: schema.Finetune


def select(study: Study, run: RunId) -> Params:
    section = study.params.finetune
    all_keys = {key for loss in CLASSIFIER_LOSSES.values() for key in loss.keys}
    used_keys = {key for name in section.methods for key in CLASSIFIER_LOSSES[name].keys}
    unused_keys = (all_keys - used_keys) | {"per_model"}
    return Params(
        model=run.model,
        seed=run.seed,
        precision=study.params.precision,
        vocabulary=study.word_limit,
        finetune=schema.Finetune.model_validate(section.model_dump(exclude=unused_keys)),
    )


def components(params: Params, lineage: Lineage) -> Components:
    return body(params.model) | named(CLASSIFIER_LOSSES, *params.finetune.methods)


def run(params: Params, task: Task) -> None:
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.inputs import Inputs

    inputs = Inputs(task)
    kind: type[Captioner] = Captioner
    if task.has("states"):  # which stand in for the body
        from capswitch.models.foreign.chat import ChatHead

        kind = ChatHead
    tune_grid(params, inputs, inputs.model(kind, "rl"), f"rl/{task.job.name}", task.out)


def tune_grid(
    params: Params, inputs: Inputs, model: Captioner, base_job: str, folder: Path
) -> None:
    """Write each cell's classifier to the folder, and list them in grid.json."""
    from capswitch.data.features.store import FeatureStore
    from capswitch.switch.finetune import Grid
    from capswitch.switch.losses import grid_cells

    task, settings = inputs.task, params.finetune
    started = time.monotonic()
    cells = grid_cells(settings.methods, dict(settings))
    batches = inputs.batches(model, settings, params.seed, "finetune", params.vocabulary.max_words)
    states = None
    if task.has("states"):
        states = stored_states(FeatureStore(task.file("states")), batches)
    # A cell has its weights and Adam's two moments. Groups give the results that one grid would.
    group_size = model.classifier.count_in_budget(task.context.classifier_gigabytes, 3)
    names = list(cells)
    for first in range(0, len(names), group_size):
        grid = Grid(
            model,
            {name: cells[name] for name in names[first : first + group_size]},
            noisy=settings.procedure == "noisy",
            clip=settings.clip,
            precision=params.precision,
            states=states,
        )
        for name, classifier in grid.train(batches, settings.epochs, task.job.id).items():
            classifier.save(folder / f"{name}.safetensors")
        del grid, classifier  # free their memory before the next group
    task.notes["grid_seconds"] = round(time.monotonic() - started, 1)
    listed = {
        name: {"tuning": name.partition("-")[0], "settings": asdict(cell)}
        for name, cell in cells.items()
    }
    write_document(folder / "grid.json", "grid", {"base": base_job, "cells": listed})
