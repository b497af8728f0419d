"""Run chosen metrics over several systems."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from capswitch.core.errors import CapswitchError
from capswitch.core.registry import METRICS, Component
from capswitch.metrics import SET_ACCURACY
from capswitch.metrics.availability import obstacle
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable


class Scored(NamedTuple):
    columns: dict[str, Columns]  # by system
    unavailable: dict[str, str]  # by metric: why
    human: dict[str, Columns]  # the points of the human curve, if any system has sets


def score_systems(
    evaluation: Evaluation,
    metrics: Iterable[str],
    systems: Mapping[str, System],
    set_metrics: Iterable[str] | None = None,
) -> Scored:
    """A set's accuracy is measured by `set_metrics`, or else by those of `metrics` that can."""
    scored, metrics = Scored({name: {} for name in systems}, {}, {}), list(metrics)
    places = {key: evaluation.place(key) for key, value in evaluation.settings.items() if value}
    has_images = bool(evaluation.images and all(evaluation.images))

    def can_run(metric: str) -> bool:
        if reason := obstacle(metric, places, has_images):
            scored.unavailable[metric] = reason
        return metric not in scored.unavailable

    single = {name: system for name, system in systems.items() if system.captions}
    for metric in filter(can_run, metrics if single else ()):
        try:
            results = list(METRICS.load(metric)(evaluation, list(single.values())))
        except Unavailable as error:
            scored.unavailable[metric] = str(error)
        else:
            for name, columns in zip(single, results, strict=True):
                scored.columns[name] |= {key: _versioned(columns[key], metric) for key in columns}
    if sets := {name: system.sets for name, system in systems.items() if system.sets}:
        from capswitch.metrics.sets import score_sets  # brings PyTorch

        wanted = metrics if set_metrics is None else list(set_metrics)
        accuracy = [name for name in SET_ACCURACY.values() if name in wanted and can_run(name)]
        found = score_sets(evaluation, accuracy, sets)
        for name, columns in found.systems.items():
            scored.columns[name] |= _versioned_sets(columns)
        for point, columns in found.human.items():
            scored.human[point] = _versioned_sets(columns)
        scored.unavailable.update(found.unavailable)
    return scored


def _versioned(column: Column, metric: str) -> Column:
    """Return the column with its metric's declared version at the end of its signature."""
    return replace(column, signature=f"{column.signature}|version:{METRICS[metric].version}")


def _versioned_sets(columns: Columns) -> Columns:
    """Return set columns with versions. Diversity takes CIDEr's, as it is computed with it."""
    return {key: _versioned(columns[key], SET_ACCURACY.get(key, "cider")) for key in columns}


def from_function(function: Callable[..., Any], component: Component) -> Callable[..., Any]:
    """A plug-in's metric gives a number for each image, and its one column is their mean."""

    def score(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
        own = {key: evaluation.settings.get(key, n.default) for key, n in component.keys.items()}
        signature = evaluation.signature(tok=evaluation.tokenizer, **own)
        for system in systems:
            references = [list(example.tokenized) for example in evaluation.examples]
            given = function(list(system.words), references, **own)
            try:
                values = np.array([float(each) for each in given])
            except (TypeError, ValueError):
                values = np.zeros(0)
            if len(values) != len(references) or not np.isfinite(values).all():
                raise CapswitchError(
                    f"{component.declared_at}: {component.name} gave {given!r:.80}. Return a list "
                    f"with a finite number for each of the {len(references)} captions."
                )
            yield {component.name: Column.mean(values, signature, times=1)}

    return score
