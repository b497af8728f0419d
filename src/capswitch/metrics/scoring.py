"""Run chosen metrics over several systems."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from capswitch.core.errors import CapswitchError
from capswitch.core.registry import METRICS, Component
from capswitch.metrics import JAVA_METRICS, SET_ACCURACY
from capswitch.metrics.availability import obstacle
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable


class Scored(NamedTuple):
    """The scores of several systems, and the metrics that could not run."""

    columns: dict[str, Columns]  # by system
    unavailable: dict[str, str]  # by metric: why
    human: dict[str, Columns]  # the points of the human curve, if any system has sets


def score_systems(
    evaluation: Evaluation,
    metrics: Iterable[str],
    systems: Mapping[str, System],
    set_metrics: Iterable[str] | None = None,
    after_models: Callable[[], None] = lambda: None,
) -> Scored:
    """Return each system's scores by every metric that can run here.

    The accuracy of sets is measured by `set_metrics`, or else by those of `metrics` that can.
    `after_models` is called once all that is left runs on the CPU: Java's metrics, and the sets.
    """
    metrics = list(metrics)
    scored = Scored(columns={name: {} for name in systems}, unavailable={}, human={})
    settings = {key: evaluation.place(key) for key, value in evaluation.settings.items() if value}
    has_images = bool(evaluation.images and all(evaluation.images))

    def can_run(metric: str) -> bool:
        """Return whether the metric can run, and note the reason if not."""
        if reason := obstacle(metric, settings, has_images):
            scored.unavailable[metric] = reason
        return metric not in scored.unavailable

    with_captions = {name: system for name, system in systems.items() if system.captions}

    def compute(metric: str) -> list[Columns] | None:
        """Return the metric's columns for each system, or None if it cannot run."""
        if not with_captions or not can_run(metric):
            return None
        try:
            return list(METRICS.load(metric)(evaluation, list(with_captions.values())))
        except Unavailable as error:
            scored.unavailable[metric] = str(error)
            return None

    computed = {metric: compute(metric) for metric in metrics if metric not in JAVA_METRICS}
    after_models()
    for metric in metrics:
        if results := compute(metric) if metric in JAVA_METRICS else computed[metric]:
            for name, columns in zip(with_captions, results, strict=True):
                scored.columns[name] |= {key: _versioned(columns[key], metric) for key in columns}

    sets = {name: system.sets for name, system in systems.items() if system.sets}
    if sets:
        from capswitch.metrics.sets import score_sets  # imports PyTorch

        requested = metrics if set_metrics is None else list(set_metrics)
        accuracy = [name for name in SET_ACCURACY.values() if name in requested and can_run(name)]
        set_scores = score_sets(evaluation, accuracy, sets)
        for name, columns in set_scores.systems.items():
            scored.columns[name] |= _versioned_sets(columns)
        for point, columns in set_scores.human.items():
            scored.human[point] = _versioned_sets(columns)
        scored.unavailable.update(set_scores.unavailable)
    return scored


def _versioned(column: Column, metric: str) -> Column:
    """Return the column with its metric's declared version at the end of its signature."""
    return replace(column, signature=f"{column.signature}|version:{METRICS[metric].version}")


def _versioned_sets(columns: Columns) -> Columns:
    """Return set columns with versions. Diversity takes CIDEr's, as it is computed with it."""
    return {key: _versioned(columns[key], SET_ACCURACY.get(key, "cider")) for key in columns}


def _plugin_argument(name: str, evaluation: Evaluation) -> Any:
    """Return the value for the argument of this name of a plug-in's metric."""
    if name == "references":
        return [list(example.tokenized) for example in evaluation.examples]
    if name == "images":
        return list(evaluation.images or ())
    if name == "ids":
        return evaluation.ids
    from capswitch.core.devices import choose_device  # imports PyTorch

    return choose_device(evaluation.device)


def from_function(function: Callable[..., Any], component: Component) -> Callable[..., Any]:
    """Return a metric made from a plug-in's function, with one column.

    That is the mean of the function's number for each caption, or its one number for them all.
    """

    def score(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
        options = {
            name: evaluation.settings.get(name, key.default) for name, key in component.keys.items()
        }
        signature = evaluation.signature(tok=evaluation.tokenizer, **options)
        for system in systems:
            # Fresh copies, as the plug-in may change them.
            arguments = [_plugin_argument(name, evaluation) for name in component.arguments]
            output = function(list(system.words), *arguments, **options)
            if isinstance(output, Real) and math.isfinite(output):
                yield {component.name: Column(float(output), signature)}
                continue
            try:
                values = np.array([float(value) for value in output])
            except (TypeError, ValueError):
                values = np.zeros(0)
            if len(values) != len(system.words) or not np.isfinite(values).all():
                raise CapswitchError(
                    f"{component.declared_at}: {component.name} gave {output!r:.80}. Return a "
                    f"list with a finite number for each of the {len(system.words)} captions."
                )
            yield {component.name: Column.mean(values, signature, scale=1)}

    return score
