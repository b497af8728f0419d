"""Recognise the MLflow run that already shows a view, so that a rerun adds no second one."""

import math
import os
from collections.abc import Mapping
from typing import Any

from capswitch.core.digests import digest_of
from capswitch.tracking.run_views import EXPERIMENT, UNFINISHED, WEIGHTS, ModelView, RunView

KEY = "capswitch.key"  # a tag that holds `RunView.key`
SETTINGS = "capswitch.settings"  # a tag that holds `ModelView.settings`


def is_same_model(run: Any, view: RunView) -> bool:
    """Return whether a parent run shows this model, or its training before it finished."""
    tags, params = run.data.tags, run.data.params
    key = tags.get(KEY, "")
    if key == view.key:
        return True
    weights_match = (
        key.startswith(UNFINISHED)
        or tags.get(WEIGHTS, "") == view.tags.get(WEIGHTS)
        # A run of 0.1.0 has no such tag, but its key was made from its weights.
        or key == digest_of([params, *view.origin])
    )
    data_matches = tags.get("data_digest") == view.tags.get("data_digest")
    return weights_match and data_matches and _shared_params_agree(params, view.params)


def find_child(runs: list[Any], view: RunView) -> Any:
    """Return the run with the view's key, or else one with its parameters and scores, or None."""
    for run in runs:
        if run.data.tags[KEY] == view.key:
            return run
    return next((run for run in runs if _is_same_cell(run, view)), None)


def dvc_experiment_name(parents: list[Any], view: ModelView) -> str:
    """Return the name of the DVC experiment that the results belong to, or '' for none.

    After the experiment, they still do for as long as the study has its parameters.
    """
    if name := os.environ.get("DVC_EXP_NAME"):
        return name
    same_settings = [run for run in parents if run.data.tags.get(SETTINGS) == view.settings]
    return min((run.data.tags.get(EXPERIMENT, "") for run in same_settings), default="")


def _is_same_cell(run: Any, view: RunView) -> bool:
    """Return whether the parameters and validation scores that both have agree."""
    scores = {name: value for name, _, value in view.points if name.startswith("val/")}
    # Another release or machine rounds a score such as a cosine differently.
    return _shared_params_agree(run.data.params, view.params) and all(
        math.isclose(run.data.metrics[name], scores[name], rel_tol=1e-5, abs_tol=1e-4)
        for name in scores.keys() & run.data.metrics.keys()
    )


def _shared_params_agree(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether the keys that both have are equal. An upgrade may add a parameter."""
    return all(first[key] == second[key] for key in first.keys() & second.keys())
