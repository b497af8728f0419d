"""Give the runs of earlier releases what today's runs are found and compared by.

Nothing is deleted, and no name or score is changed.
"""

from typing import Any

from capswitch.core.digests import digest_of
from capswitch.core.run_id import RunId
from capswitch.tracking import tags
from capswitch.tracking.experiment import Experiment
from capswitch.tracking.identity import is_same_training, outcome, training_part
from capswitch.tracking.run_views import ModelView

_OLD_KEY = "capswitch.key"  # which only earlier releases wrote


def old_parents(experiment: Experiment) -> list[Any]:
    """Return the parents of earlier releases that no study has brought up to date."""
    runs = experiment.search_all(f"tags.`{_OLD_KEY}` != ''")
    return [run for run in runs if not {tags.PARENT, tags.STUDY} & run.data.tags.keys()]


def migrate(experiment: Experiment, parents: list[Any], views: list[ModelView]) -> list[Any]:
    """Bring those of the old parents up to date that are this study's, and return the others."""
    others = []
    for parent in parents:
        is_from_here = parent.data.tags[tags.WORKSPACE] == experiment.workspace
        if (
            not experiment.server
            or is_from_here
            or any(_has_times_of(parent, view) for view in views)
        ):
            _migrate_parent(experiment, parent)
        else:
            others.append(parent)
    return others


def _has_times_of(parent: Any, view: ModelView) -> bool:
    """Return whether the parent has the very times of this training, as after the study moved."""
    seconds = {name: value for name, _, value in view.parent.points if name.startswith("seconds/")}
    return (
        bool(seconds)
        and seconds.items() <= parent.data.metrics.items()
        and is_same_training(parent.data.params, view.parent.params)
    )


def _migrate_parent(experiment: Experiment, parent: Any) -> None:
    params = parent.data.params
    children = experiment.search_all(
        f"tags.`{tags.PARENT}` = '{parent.info.run_id}' and tags.`{_OLD_KEY}` != ''"
    )
    winners = [child.data for child in children if child.data.tags.get(tags.SELECTED) == "true"]
    later_params, scores = outcome(params, winners)
    experiment.log(parent.info.run_id, params=later_params)
    experiment.log(parent.info.run_id, points=[(name, 0, scores[name]) for name in scores])
    shared = {
        tags.STUDY: experiment.study_id,
        tags.CHANGES: parent.data.tags.get(tags.EXPERIMENT, tags.NONE),
    }
    for child in children:
        # Only winners are tested. Those releases took `selected` from them at the next change.
        was_selected = {tags.SELECTED: "true"} if "test/cider" in child.data.metrics else {}
        experiment.set_tags(child, shared | was_selected)
    run = str(RunId(params["model"], int(params["seed"])))
    experiment.set_tags(parent, shared | {tags.RUN: run})


def recognise_weights(experiment: Experiment, parent: Any, view: ModelView) -> None:
    """Tag a parent of an earlier release with the view's weights, if its key was made from them."""
    if view.origin and _OLD_KEY in parent.data.tags:
        params = training_part(parent.data.params, view.parent.params)
        if parent.data.tags[_OLD_KEY].startswith(digest_of([params, *view.origin])):
            digests = {tag: view.parent.tags[tag] for tag in (tags.WEIGHTS, tags.DATA)}
            experiment.set_tags(parent, digests)
