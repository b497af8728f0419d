"""Stage `retrain`: one setting of a method that trains a body in place of RL."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from capswitch.data.batches import Batches
from capswitch.models.captioner import Captioner
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.fitting import fit
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.train import new_captioner, validation
from capswitch.tables import resolve
from capswitch.training import RETRAININGS
from capswitch.training.cross_entropy import CrossEntropy
from capswitch.training.self_critical import SelfCritical
from capswitch.training.setup import Setup


def pretrain(task: Task) -> None:
    """For a method that changes CE too."""
    inputs = Inputs(task)
    model, objective = new_captioner(inputs), _method(task)
    begin = getattr(objective, objective.PRETRAINING[0])
    fit(inputs, model, begin, validation(inputs, model, "ce"), task.params["seed"], "ce")


def retrain(task: Task) -> None:
    """It sees the batches and random numbers of `rl`, so that only the objective differs."""
    inputs = Inputs(task)
    model = inputs.model(Captioner, "start")
    own_loop = task.params["retrain"]["loop"]
    validate, scorer = validation(inputs, model, "rl"), _method(task)
    if getattr(scorer, "KEEP_BEST", "cider") == "reward":
        sizes = {"batch_size": task.params["rl"]["batch_size"], "captions_per_image": 1}
        most = task.params["vocabulary"]["max_words"]
        batches = Batches(inputs.split("val", model), **sizes, max_words=most, seed=0)
        scorer.prepare(model, batches)
        validate = partial(_reward_first, partial(_greedy_reward, scorer, batches), validate)
    fit(inputs, model, lambda: _method(task), validate, task.params["seed"], "rl", **own_loop)


@torch.no_grad()
def _greedy_reward(objective: SelfCritical, batches: Batches, model: Captioner) -> float:
    """The mean over the batches' split, times 100. The objective is prepared for that split."""
    rewards = [
        objective.reward(objective.greedy_captions(model, batch.regions), batch)
        for batch in (batches[step] for step in range(batches.per_epoch))
    ]
    return 100 * float(torch.cat(rewards).mean())


def _reward_first(
    reward: Callable[[Captioner], float],
    others: Callable[[Captioner], dict[str, float]],
    model: Captioner,
) -> dict[str, float]:
    return {"reward": reward(model), **others(model)}


def _method(task: Task) -> Any:
    kind, params = resolve(RETRAININGS, task.params["retrain"]["method"]), task.params
    setup = Setup(
        rl=_arguments(SelfCritical, params.get("rl", {})),
        ce=_arguments(CrossEntropy, params.get("ce", {})),
        aids={name: task.input(name) for name in getattr(kind, "NEEDS", ())},
    )
    return kind(setup, **params["retrain"]["settings"])


def _arguments(kind: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in inspect.signature(kind).parameters if key in settings}
