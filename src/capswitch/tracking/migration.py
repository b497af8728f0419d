"""Give the runs of earlier releases what today's runs are found and compared by.

Nothing is deleted, and no name or score is changed.
"""

from typing import Any

from capswitch.core.digests import digest_of
from capswitch.core.run_id import RunId
from capswitch.tracking import tags
from capswitch.tracking.experiment import Experiment
from capswitch.tracking.identity import (
    has_test_scores,
    is_same_result,
    is_same_training,
    outcome,
    training_part,
)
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
    shared = {
        tags.STUDY: experiment.study_id,
        tags.CHANGES: parent.data.tags.get(tags.EXPERIMENT, tags.NONE),
    }
    children = _old_children(experiment, parent)
    for child in children:
        experiment.set_tags(child, shared)
    tested = list(filter(has_test_scores, children))
    if all(child.data.tags.get(tags.SELECTED) == "true" for child in tested):
        _log_outcome(experiment, parent, tested)
    else:
        experiment.set_tags(parent, {tags.UNSETTLED: "true"})
    run = str(RunId(parent.data.params["model"], int(parent.data.params["seed"])))
    experiment.set_tags(parent, shared | {tags.RUN: run})


def settled(experiment: Experiment, parent: Any, view: ModelView) -> Any:
    """Return the parent, with the scores of one set of winners if it is old and has had several.

    That is the view's set if it has had it, so that the view needs no new parent. Else its last.
    """
    if not view.winners or tags.UNSETTLED not in parent.data.tags:
        return parent
    tested = list(filter(has_test_scores, _old_children(experiment, parent)))
    winners = [
        next((child for child in tested if is_same_result(child.data, cell.result)), None)
        for cell in view.winners
    ]
    if not all(winners):
        winners = [child for child in tested if child.data.tags.get(tags.SELECTED) == "true"]
    if not has_test_scores(parent):  # which it has if an earlier call was cut short
        _log_outcome(experiment, parent, winners)
    for child in tested:  # those releases took the tag from a winner at the next change
        experiment.set_tags(child, {tags.SELECTED: "true"})
    experiment.client.delete_tag(parent.info.run_id, tags.UNSETTLED)
    return experiment.client.get_run(parent.info.run_id)


def _old_children(experiment: Experiment, parent: Any) -> list[Any]:
    return experiment.search_all(
        f"tags.`{tags.PARENT}` = '{parent.info.run_id}' and tags.`{_OLD_KEY}` != ''"
    )


def _log_outcome(experiment: Experiment, parent: Any, winners: list[Any]) -> None:
    params, scores = outcome(parent.data.params, [winner.data for winner in winners])
    experiment.log(parent.info.run_id, params, [(name, 0, scores[name]) for name in scores])


def recognise_weights(experiment: Experiment, parent: Any, view: ModelView) -> None:
    """Tag a parent of an earlier release with the view's weights, if its key was made from them."""
    if view.origin and _OLD_KEY in parent.data.tags:
        params = training_part(parent.data.params, view.parent.params)
        if parent.data.tags[_OLD_KEY].startswith(digest_of([params, *view.origin])):
            digests = {tag: view.parent.tags[tag] for tag in (tags.WEIGHTS, tags.DATA)}
            experiment.set_tags(parent, digests)
