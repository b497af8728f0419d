"""Stages `ce` and `rl`: train a captioner, new or from another's best weights."""

from functools import partial

import torch

from capswitch.models.captioner import Captioner
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.fitting import fit
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.tables import resolve
from capswitch.training import OBJECTIVES
from capswitch.training.initialisation import set_frequency_bias
from capswitch.training.validation import greedy_scores


def train(task: Task) -> None:
    inputs, params, stage = Inputs(task), task.params, task.job.stage
    if "start" in task.job.needs:
        model = inputs.model(Captioner, "start")
    else:
        torch.manual_seed(params["seed"])
        name = params["model"]
        sizes = params["architectures"][name]
        model = Captioner(inputs.vocabulary(), name, inputs.store.size, sizes)
        if params[stage]["frequency_bias"]:
            set_frequency_bias(model, inputs.split("train", model))
    validate = partial(
        greedy_scores, split=inputs.split("val", model), max_steps=params[stage]["max_steps"]
    )
    fit(inputs, model, resolve(OBJECTIVES, stage), validate, params["seed"])
