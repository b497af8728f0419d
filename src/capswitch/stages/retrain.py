"""Stage `retrain`: one setting of an objective that trains a body in place of RL."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from capswitch.config.job_params import (
    CrossEntropy,
    Reinforcement,
    Retrain,
    Settings,
    WordLimit,
)
from capswitch.config.schema import Section
from capswitch.core.registry import (
    ARCHITECTURES,
    OBJECTIVES,
)
from capswitch.core.run_id import RunId
from capswitch.stages.shared.components import (
    Components,
    body,
    named,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task

if TYPE_CHECKING:
    from capswitch.data.batches import Batches
    from capswitch.models.captioner import Captioner
    from capswitch.training.objectives.self_critical import SelfCritical

VERSION = 1
COSTLY = True


class Params(Section):
    model: str
    seed: int
    retrain: Retrain
    precision: str
    vocabulary: WordLimit
    # To train a new model:
    architectures: dict[str, Settings] | None = None
    ce: CrossEntropy | None = None
    # To go on from a CE model:
    rl: Reinforcement | None = None


def select(study: Study, run: RunId, cell: str) -> Params:
    architecture = study.comparisons.architecture(run, cell)
    starts_anew = study.comparisons.starts_anew(cell)
    return Params(
        model=run.model,
        seed=run.seed,
        retrain=study.comparisons.retrainings[cell],
        precision=study.params.precision,
        vocabulary=study.word_limit,
        architectures=study.sizes(architecture) if starts_anew else None,
        ce=study.ce(architecture) if starts_anew else None,
        rl=None if starts_anew else study.rl(architecture),
    )


def components(params: Params, lineage: Lineage) -> Components:
    return (
        body(params.model)
        | named(ARCHITECTURES, *(params.architectures or ()))  # an objective may bring its own
        | named(OBJECTIVES, params.retrain.method)
    )


def run(params: Params, task: Task) -> None:
    """Train on the batches and random numbers of `rl` or `ce`, so only the objective differs."""
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.train import ce_options, new_captioner, rl_options, train_captioner
    from capswitch.training.objective import Setup

    inputs, retrain = Inputs(task), params.retrain
    declared = OBJECTIVES[retrain.method]
    new_objective = partial(declared.load(), **retrain.settings)
    aids = task.folders("aids")
    loop: CrossEntropy | Reinforcement
    if params.rl:
        model = inputs.model(Captioner, "start")
        loop = params.rl.model_copy(update=retrain.loop)
        setup = Setup(rl=rl_options(loop), aids=aids, device=inputs.device)
        stream = "rl"
    else:
        assert params.architectures and params.ce
        model = new_captioner(inputs, params.architectures, params.ce, params.seed)
        loop = params.ce.model_copy(update=retrain.loop)
        setup = Setup(ce=ce_options(params.ce), aids=aids, device=inputs.device)
        stream = "ce"

    if retrain.loop is None:  # the CE stage of a method that changes CE too
        ce_objective = getattr(new_objective(setup), declared.pretraining[0])()
        train_captioner(inputs, params, model, ce_objective, loop, stream)
        return
    choose_by = None
    if declared.keep_best == "reward":
        scorer = new_objective(setup)
        batches = inputs.single_captions("val", model, loop.batch_size, params.vocabulary.max_words)
        scorer.prepare(model, batches)
        choose_by = partial(_greedy_reward, scorer, batches)
    train_captioner(
        inputs,
        params,
        model,
        new_objective(setup),
        loop,
        stream,
        choose_by=choose_by,
        keep_last=declared.keep_best == "last",
    )


def _greedy_reward(objective: SelfCritical, batches: Batches, model: Captioner) -> dict[str, float]:
    """Return 100 times the mean reward of greedy captions, on the split that it is prepared for."""
    import torch

    from capswitch.training.rewards.reward import rewards_of

    rewards = []
    with torch.no_grad():
        for step in range(batches.per_epoch):
            batch = batches[step]
            captions = objective.greedy_captions(model, batch.regions)
            rewards.append(rewards_of(objective.reward, captions, batch))
    return {"reward": 100 * float(torch.cat(rewards).mean())}
