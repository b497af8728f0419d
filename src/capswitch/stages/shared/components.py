"""The pieces from which a stage's `components` is put together."""

from capswitch.config.job_params import Evaluate
from capswitch.core.registry import (
    CLASSIFIER_LOSSES,
    DECODERS,
    METRICS,
    Component,
    Registry,
    registry_of_architecture,
)
from capswitch.stages.shared.task import Lineage

Components = dict[str, Component]  # under keys such as 'metric cider'


def named(registry: Registry, *names: str) -> Components:
    """Return the registry's components of these names."""
    return {f"{registry.kind} {name}": registry[name] for name in names}


def body(model: str) -> Components:
    """Return the architecture of a run's model."""
    return named(registry_of_architecture(model), model)


def tuned_model(model: str, lineage: Lineage) -> Components:
    """Return the architecture, and the losses with which an earlier job tuned its classifiers."""
    return body(model) | named(CLASSIFIER_LOSSES, *lineage.get("finetune.methods", ()))


def chat_versions(lineage: Lineage) -> dict[str, int]:
    """Return the `other_versions` of a stage that decodes, if it may run a 16-bit chat model."""
    in_16_bits = lineage.get("prompt") is not None and lineage["precision"] == "auto"
    return {"16-bit chat models": 2} if in_16_bits else {}


def decoder(name: str) -> Components:
    return named(DECODERS, name)


def metrics(evaluate: Evaluate, curve_metrics: list[str] | None) -> Components:
    """Return the metrics of single captions, and those of the curves for sets."""
    return named(METRICS, *evaluate.metrics, *(curve_metrics or ()))
