"""Stage `matcher`: the model behind our stand-in for TIGEr."""

from functools import partial

import torch

from capswitch.models.matching.matcher import Matcher
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import train
from capswitch.training.objectives.contrastive import Contrastive, pooled_recall


def run(task: Task) -> None:
    inputs, settings = Inputs(task), task.params.matcher
    torch.manual_seed(settings.seed)
    model = Matcher(inputs.vocabulary(), inputs.store.size, settings.hidden_size, settings.dropout)
    validate = partial(pooled_recall, split=inputs.split("val", model))
    objective = Contrastive(temperature=settings.temperature)
    train(inputs, model, objective, validate, settings, seed=settings.seed, stream="matcher")
