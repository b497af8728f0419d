"""Stage `retrain`: one setting of an objective that trains a body in place of RL."""

from functools import partial

import torch

from capswitch.config.job_params import CrossEntropy, Reinforcement
from capswitch.core.registry import OBJECTIVES
from capswitch.data.batches import Batches
from capswitch.models.captioner import Captioner
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import ce_options, new_captioner, rl_options, train_captioner
from capswitch.training.objective import Setup
from capswitch.training.objectives.self_critical import SelfCritical


def run(task: Task) -> None:
    """It sees the batches and random numbers of `rl`, so that only the objective differs."""
    inputs, params, own = Inputs(task), task.params, task.params.retrain
    assert own
    declared, aids = OBJECTIVES[own.method], task.folders("aids")
    build = partial(declared.load(), **own.settings)
    if own.loop is None:  # for a method that changes CE too
        model = new_captioner(inputs)
        first = getattr(build(Setup(ce=ce_options(params.ce), aids=aids)), declared.pretraining[0])
        train_captioner(inputs, model, first(), params.ce, "ce")
        return
    if task.has("start"):
        model, loop = inputs.model(Captioner, "start"), params.rl.model_copy(update=own.loop)
        setup, stream = Setup(rl=rl_options(loop), aids=aids), "rl"
        schedule: CrossEntropy | Reinforcement = loop
    else:
        model, schedule = new_captioner(inputs), params.ce.model_copy(update=own.loop)
        setup, stream = Setup(ce=ce_options(params.ce), aids=aids), "ce"
    scores, keep_last = [], declared.keep_best == "last"
    if declared.keep_best == "reward":
        scorer, batches = build(setup), inputs.single_captions("val", model, schedule.batch_size)
        scorer.prepare(model, batches)
        scores.append(partial(_greedy_reward, scorer, batches))
    train_captioner(inputs, model, build(setup), schedule, stream, *scores, keep_last=keep_last)


@torch.no_grad()
def _greedy_reward(objective: SelfCritical, batches: Batches, model: Captioner) -> dict[str, float]:
    """The mean over the batches' split, times 100. The objective is prepared for that split."""
    rewards = [
        objective.reward(objective.greedy_captions(model, batch.regions), batch)
        for batch in (batches[step] for step in range(batches.per_epoch))
    ]
    return {"reward": 100 * float(torch.cat(rewards).mean())}
