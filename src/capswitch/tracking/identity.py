"""When a run of MLflow and a result are the same thing.

Both sides are read by the same functions, from parameters and scores as MLflow stores them. So no
stored digest goes stale when a release adds a key.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from capswitch.config.loading import values_when_absent
from capswitch.tracking.tags import NONE

HEADLINE = ("r_at_1", "cider", "unique_1")
_HEADLINE_ENDINGS = tuple(f"/{score}" for score in HEADLINE)
CHOSEN = "chosen."  # starts a parent's parameter that has one method's chosen settings
# The starts of the keys that span a grid or choose from it. No single cell depends on them.
_GRID_KEYS = (
    "compare.",
    "comparisons.",
    "retrain.",
    "dial.",
    "contrastive.",
    "rerank.detail",
    "rerank.length_weight",
    "rerank.listener_weight",
    "evaluate.metrics",
    "curve_metrics",
)
# These come with another metric, or only choose. A run may gain them, but they never change in it.
_ADDABLE_KEYS = ("evaluate.", "matcher.", "diversity.", "select.")
_DECIMALS = 4  # as in summary.csv


class Result(NamedTuple):
    """A run's parameters and latest metrics. MLflow's `Run.data` has the same two fields."""

    params: Mapping[str, str]
    metrics: Mapping[str, float]


def as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the values as MLflow stores them, without those that are None."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)[:500]
        for key, value in values.items()
        if value is not None
    }


@cache
def first_defaults() -> dict[str, str]:
    """Return what a key was before a release added it."""
    return as_text(values_when_absent())


def section_of(key: str) -> str:
    return key.partition(".")[0]


def is_grid(key: str, value: str) -> bool:
    """Return whether the key lists things to try. Every list in `finetune` does."""
    return key.startswith(_GRID_KEYS) or (section_of(key) == "finetune" and value.startswith("["))


def method_key(method: str) -> str:
    """Return a method's name for use in a key, where MLflow takes no plus."""
    return method.replace("+", "-")


def has_test_scores(run: Any) -> bool:
    """Return whether MLflow's run is a winner, or a parent that has winners."""
    return any(name.startswith("test/") for name in run.data.metrics)


def is_same_result(first: Result, second: Result) -> bool:
    """Return whether both have the same parameters, and the same headline scores on validation."""
    return (
        _validation_scores(first.metrics) == _validation_scores(second.metrics)
        and _defining_params(first.params) == _defining_params(second.params)
        and not contradict(first.params, second.params)
    )


def is_same_training(stored: Mapping[str, str], training: Mapping[str, str]) -> bool:
    """Return whether a parent's parameters are those of this training, whatever came after it."""
    return _defining_params(training_part(stored, training)) == _defining_params(training)


def training_part(stored: Mapping[str, str], training: Mapping[str, str]) -> dict[str, str]:
    """Return those of a parent's parameters that lie in the sections which a training reads."""
    sections = set(map(section_of, training))
    return {key: value for key, value in stored.items() if section_of(key) in sections}


def contradict(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Return whether a key other than a grid has two values. MLflow cannot change a parameter."""
    shared = first.keys() & second.keys()
    return any(first[key] != second[key] for key in shared if not is_grid(key, first[key]))


def params_after_training(training: Mapping[str, str], cells: Iterable[Result]) -> dict[str, str]:
    """Return the keys that the cells read and the training did not, such as decode.beam_size."""
    sections = set(map(section_of, training))
    params = {}
    for cell in sorted(cells, key=lambda cell: cell.params["method"]):
        for key, value in cell.params.items():
            if "." in key and section_of(key) not in sections and not is_grid(key, value):
                params[key] = value
    return params


def outcome(training: Mapping[str, str], winners: list[Result]) -> Result:
    """Return what a parent says of its winners: their keys, settings and headline scores."""
    params = params_after_training(training, winners)
    metrics = {}
    for winner in winners:
        method = method_key(winner.params["method"])
        params[CHOSEN + method] = _settings_of(winner, training) or NONE
        for split in ("val", "test"):
            for score in HEADLINE:
                if (value := winner.metrics.get(f"{split}/{score}")) is not None:
                    metrics[f"{split}/{method}/{score}"] = value
    return Result(params, metrics)


def _settings_of(cell: Result, training: Mapping[str, str]) -> str:
    """Return a text such as 'beta_prime=1.0 lr=0.001'. A cell's own keys have no section."""
    others = {*training, "method", "base", "decoder", "precision", "curve_metrics"}
    keys = sorted(key for key in cell.params if "." not in key and key not in others)
    return " ".join(f"{key}={cell.params[key]}" for key in keys)[:500]


def _defining_params(params: Mapping[str, str]) -> dict[str, str]:
    """Return the keys that tell results apart. At its first default, a key is as if absent."""
    return {
        key: value
        for key, value in params.items()
        if value != first_defaults().get(key)
        and not is_grid(key, value)
        and not key.startswith(_ADDABLE_KEYS)
    }


def _validation_scores(metrics: Mapping[str, float]) -> dict[str, float]:
    return {
        name: round(value, _DECIMALS)
        for name, value in metrics.items()
        if name.startswith("val/") and name.endswith(_HEADLINE_ENDINGS) and math.isfinite(value)
    }
