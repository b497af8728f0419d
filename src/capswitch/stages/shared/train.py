"""Hand a section of the parameters to the training loop."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from capswitch.config import schema
from capswitch.config.job_params import CrossEntropy, Reinforcement, Settings, WordLimit
from capswitch.core.errors import CapswitchError
from capswitch.core.registry import ARCHITECTURES
from capswitch.models.captioner import Captioner
from capswitch.stages.shared.inputs import Inputs, Model
from capswitch.training.head_trainer import HeadTrainer
from capswitch.training.loop import LoopSettings, Trainer
from capswitch.training.objective import CeOptions, Objective, RlOptions
from capswitch.training.objectives.cross_entropy import set_frequency_bias
from capswitch.training.optimiser import Schedule
from capswitch.training.process_group import Distributed, ProcessGroup
from capswitch.training.validation import greedy_scores

Validate = Callable[[Model], dict[str, float]]


class TrainingParams(Protocol):
    """The part of a stage's `Params` that training a captioner reads."""

    seed: int

    @property
    def precision(self) -> str | None: ...
    @property
    def vocabulary(self) -> WordLimit | None: ...


def train(
    inputs: Inputs,
    model: Model,
    objective: Objective[Any],
    validate: Validate[Model],
    loop: schema.Loop,
    *,
    seed: int,
    stream: str,
    max_words: int,
    precision: str = "float32",
    keep_last: bool = False,
) -> None:
    """Train the model, and save the weights that are best by `validate`'s first score.

    `seed` and the name `stream` fix the batches and the random state.
    """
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
    is_chat = isinstance(model, Captioner) and model.is_chat
    trainer_class: Any = HeadTrainer if is_chat else Trainer
    trainer = trainer_class(
        model.to(inputs.device),
        objective,
        inputs.batches(model, loop, seed, stream, max_words),
        schedule,
        settings,
        validate,
        task.out,
        label=task.job.id,
        save_every_seconds=task.context.save_every_seconds,
        group=ProcessGroup() if task.rank is None else Distributed(inputs.device),
    )
    # No gradient passes through a chat model's attention.
    with nullcontext() if is_chat else repeatable_attention(inputs.device):
        trainer.run()
    if not task.rank:
        model.save(task.out, inputs.store_of(type(model)).origin)


def repeatable_attention(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context without CUDA's fused attention, whose gradients do not repeat."""
    return sdpa_kernel(SDPBackend.MATH) if device.type == "cuda" else nullcontext()


def train_captioner(
    inputs: Inputs,
    params: TrainingParams,
    model: Captioner,
    objective: Objective[Captioner],
    loop: CrossEntropy | Reinforcement,
    stream: str,
    *,
    choose_by: Validate[Captioner] | None = None,
    keep_last: bool = False,
) -> None:
    """Train, and save the weights with the best greedy CIDEr, or the best by `choose_by`."""
    assert params.precision and params.vocabulary
    val_split = inputs.split("val", model)

    def validate(model: Captioner) -> dict[str, float]:
        scores = choose_by(model) if choose_by else {}
        return scores | greedy_scores(model, split=val_split, max_steps=loop.max_steps)

    train(
        inputs,
        model,
        objective,
        validate,
        loop,
        seed=params.seed,
        stream=stream,
        max_words=params.vocabulary.max_words,
        precision=params.precision,
        keep_last=keep_last,
    )


def new_captioner(
    inputs: Inputs, architectures: dict[str, Settings], ce: CrossEntropy, seed: int
) -> Captioner:
    """Return an untrained model of the one architecture that `architectures` has."""
    ((name, sizes),) = architectures.items()
    place = inputs.task.context.place
    places = {key: place(str(sizes[key])) for key in ARCHITECTURES[name].model_keys}
    torch.manual_seed(seed)
    model = Captioner.new(inputs.vocabulary(), name, inputs.store.size, sizes | places)
    boxes = inputs.store.read_boxes(inputs.corpus.examples[0].id)
    if model.body.needs_boxes and (boxes == boxes[0]).all():
        raise CapswitchError(
            f"{name} reads each region's box, but these features have none. Set features.boxes, or "
            "choose another model. For vinvl, set architectures.vinvl.append_boxes to false."
        )
    if ce.frequency_bias:
        set_frequency_bias(model, inputs.split("train", model))
    return model


def ce_options(ce: CrossEntropy) -> CeOptions:
    return CeOptions(
        label_smoothing=ce.label_smoothing,
        sampling_increase=ce.sampling_increase,
        sampling_every=ce.sampling_every,
        sampling_max=ce.sampling_max,
    )


def rl_options(rl: Reinforcement) -> RlOptions:
    return RlOptions(baseline=rl.baseline, samples=rl.samples, max_steps=rl.max_steps)
