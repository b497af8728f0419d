"""Hand a section of the parameters to the training loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from capswitch.config import job_params, schema
from capswitch.core.errors import CapswitchError
from capswitch.core.registry import ARCHITECTURES
from capswitch.models.captioner import Captioner
from capswitch.stages.shared.inputs import Inputs, Model
from capswitch.training.loop import LoopSettings, Trainer
from capswitch.training.objective import CeOptions, Objective, RlOptions
from capswitch.training.objectives.cross_entropy import set_frequency_bias
from capswitch.training.optimiser import Schedule
from capswitch.training.process_group import Distributed, ProcessGroup
from capswitch.training.validation import greedy_scores

Validate = Callable[[Model], dict[str, float]]


def train(
    inputs: Inputs,
    model: Model,
    objective: Objective[Any],
    validate: Validate[Model],
    loop: schema.Loop,
    *,
    seed: int,
    stream: str,
    precision: str = "float32",
    keep_last: bool = False,
) -> None:
    """Save the best weights. `seed` and the name `stream` fix the batches and the random state."""
    task = inputs.task
    schedule = Schedule(
        lr=loop.lr,
        schedule=loop.schedule,
        decay=loop.decay,
        decay_every=loop.decay_every,
        decay_after=loop.decay_after,
        warmup_steps=loop.warmup_steps,
        patience=loop.patience,
    )
    settings = LoopSettings(
        epochs=loop.epochs,
        validate_every=loop.validate_every,
        log_every=loop.log_every,
        clip=loop.clip,
        adam_beta2=loop.adam_beta2,
        adam_eps=loop.adam_eps,
        precision=precision,
        keep_last=keep_last,
    )
    Trainer(
        model.to(inputs.device),
        objective,
        inputs.batches(model, loop, seed, stream),
        schedule,
        settings,
        validate,
        task.out,
        label=task.job.id,
        save_every_seconds=task.context.save_every_seconds,
        group=ProcessGroup() if task.rank is None else Distributed(inputs.device),
    ).run()
    if not task.rank:
        model.save(task.out, inputs.store_of(type(model)).origin)


def train_captioner(
    inputs: Inputs,
    model: Captioner,
    objective: Objective[Captioner],
    loop: job_params.CrossEntropy | job_params.Reinforcement,
    stream: str,
    first: Validate[Captioner] = lambda _: {},
    *,
    keep_last: bool = False,
) -> None:
    """The weights with the best greedy CIDEr are kept, unless `first` gives a score before it."""
    params = inputs.params
    greedy = partial(greedy_scores, split=inputs.split("val", model), max_steps=loop.max_steps)

    def validate(model: Captioner) -> dict[str, float]:
        return first(model) | greedy(model)

    how: dict[str, Any] = {"seed": params.seed, "precision": params.precision}
    train(inputs, model, objective, validate, loop, stream=stream, keep_last=keep_last, **how)


def new_captioner(inputs: Inputs) -> Captioner:
    params = inputs.params
    ((name, sizes),) = params.architectures.items()
    places = {n: inputs.task.context.place(str(sizes[n])) for n in ARCHITECTURES[name].model_keys}
    torch.manual_seed(params.seed)
    model = Captioner.new(inputs.vocabulary(), name, inputs.store.size, sizes | places)
    boxes = inputs.store.read_boxes(inputs.corpus.examples[0].id)
    if model.body.needs_boxes and (boxes == boxes[0]).all():
        raise CapswitchError(
            f"{name} reads each region's box, but these features have none. Set features.boxes, or "
            "choose another model. For vinvl, set architectures.vinvl.append_boxes to false."
        )
    if params.ce.frequency_bias:
        set_frequency_bias(model, inputs.split("train", model))
    return model


def ce_options(ce: schema.CrossEntropy) -> CeOptions:
    return CeOptions(
        label_smoothing=ce.label_smoothing,
        sampling_increase=ce.sampling_increase,
        sampling_every=ce.sampling_every,
        sampling_max=ce.sampling_max,
    )


def rl_options(rl: job_params.Reinforcement) -> RlOptions:
    return RlOptions(baseline=rl.baseline, samples=rl.samples, max_steps=rl.max_steps)
