"""Hand a stage's section of the parameters to the training loop."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from capswitch.pipeline.steps.inputs import Inputs, Model
from capswitch.training.distributed import Distributed
from capswitch.training.loop import LoopSettings, Trainer
from capswitch.training.schedule import Schedule
from capswitch.training.team import Team

Built = TypeVar("Built")


def build(kind: Callable[..., Built], settings: Mapping[str, Any]) -> Built:
    """Call it with those settings that it has arguments for."""
    return kind(
        **{key: settings[key] for key in inspect.signature(kind).parameters & settings.keys()}
    )


def fit(
    inputs: Inputs,
    model: Model,
    objective: Callable[..., Any],
    validate: Callable[[Model], dict[str, float]],
    seed: int,
    section: str | None = None,
    **changes: Any,
) -> None:
    """Train with a new optimiser and schedule, and save the best weights."""
    task, section = inputs.task, section or inputs.task.job.stage
    precision = task.params.get("precision", "float32")  # the retriever is a measure, and has none
    settings = {**task.params[section], **changes, "precision": precision}
    Trainer(
        model.to(inputs.device),
        build(objective, settings),
        inputs.batches(model, settings, seed, section),
        build(Schedule, settings),
        build(LoopSettings, settings),
        validate,
        task.out,
        label=task.job.id,
        save_every_seconds=task.context.save_every_seconds,
        team=Team() if task.rank is None else Distributed(inputs.device),
    ).run()
    if not task.rank:
        model.save(task.out, inputs.store.origin)
