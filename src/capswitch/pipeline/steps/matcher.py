"""Stage `matcher`: the model behind our stand-in for TIGEr."""

from functools import partial

import torch

from capswitch.models.matcher import Matcher
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.fitting import fit
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.training.contrastive import Contrastive, pooled_recall


def train_matcher(task: Task) -> None:
    inputs, settings = Inputs(task), task.params["matcher"]
    torch.manual_seed(settings["seed"])
    model = Matcher(
        inputs.vocabulary(), inputs.store.size, settings["hidden_size"], settings["dropout"]
    )
    validate = partial(pooled_recall, split=inputs.split("val", model))
    fit(inputs, model, Contrastive, validate, settings["seed"])
