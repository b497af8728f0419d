"""Stages `ce` and `rl`: train a captioner, new or from another's best weights."""

from collections.abc import Callable
from functools import partial

import torch

from capswitch.models.captioner import Captioner
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.fitting import fit
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.progress import say
from capswitch.tables import resolve
from capswitch.training import OBJECTIVES
from capswitch.training.initialisation import set_frequency_bias
from capswitch.training.validation import greedy_scores


def train(task: Task) -> None:
    inputs, stage = Inputs(task), task.job.stage
    model = inputs.model(Captioner, "start") if stage == "rl" else new_captioner(inputs)
    validate = validation(inputs, model, stage)
    fit(inputs, model, resolve(OBJECTIVES, stage), validate, task.params["seed"])


def new_captioner(inputs: Inputs) -> Captioner:
    params = inputs.task.params
    torch.manual_seed(params["seed"])
    name = params["model"]
    model = Captioner(inputs.vocabulary(), name, inputs.store.size, params["architectures"][name])
    boxes = inputs.store.read_boxes(inputs.corpus.examples[0].id)
    if model.body.needs_boxes and (boxes == boxes[0]).all():
        say(f"Warning: the regions have no boxes for {name} to relate. Set features.boxes.")
    if params["ce"]["frequency_bias"]:
        set_frequency_bias(model, inputs.split("train", model))
    return model


def validation(
    inputs: Inputs, model: Captioner, stage: str
) -> Callable[[Captioner], dict[str, float]]:
    max_steps = inputs.task.params[stage]["max_steps"]
    return partial(greedy_scores, split=inputs.split("val", model), max_steps=max_steps)
