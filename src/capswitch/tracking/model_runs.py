"""Decide which of MLflow's runs show one model's view, and write it into them.

A cell has one run, wherever it comes up again. A parent stands for a training and its winners, so
other winners get another parent, and the earlier one stays as it is. Until it has winners, a
parent is *open*, and until a choice has been made, so is a cell. `run` is MLflow's `Run` here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from capswitch.tracking import tags
from capswitch.tracking.experiment import Experiment
from capswitch.tracking.identity import (
    Result,
    contradict,
    has_test_scores,
    is_same_result,
    is_same_training,
    outcome,
    params_after_training,
)
from capswitch.tracking.labels import new_label, numbered, run_name
from capswitch.tracking.migration import recognise_weights, settled
from capswitch.tracking.run_views import ExportedMethod, ModelView, RunView

# A run keeps the values that it had when it ceased to be open.
_LASTING_TAGS = (tags.COMMIT, tags.DIRTY, tags.UNCOMMITTED)


class ModelRuns:
    """The runs of one model and seed. `changes` are those of the DVC experiment, if this is one."""

    def __init__(
        self, experiment: Experiment, view: ModelView, dvc_experiment: str, changes: Sequence[str]
    ) -> None:
        self.experiment = experiment
        self.view = view
        self.dvc_experiment = dvc_experiment
        self.changes = changes
        stored = experiment.search({f"tags.`{tags.RUN}`": view.run})
        self.parents = [settled(experiment, run, view) for run in stored]
        self.parents.sort(key=lambda run: run.info.end_time or 0)
        for run in self.parents:
            recognise_weights(experiment, run, view)
        self.same_weights = list(filter(self._has_these_weights, self.parents))

    def write(self) -> tuple[str, dict[str, ExportedMethod]]:
        """Write the view. Return the parent's id, and each exported winner by its run's id."""
        unfinished = list(filter(self._is_this_unfinished_training, self.parents))
        if self.same_weights:
            for run in unfinished:  # training has ended at weights that already have a run
                self.experiment.client.delete_run(run.info.run_id)
                self.parents.remove(run)
        candidates = self.same_weights or unfinished
        if self.view.winners:
            parent, naming = self._write_outcome(candidates)
        else:
            parent, naming = self._write_training(candidates)
        return parent.info.run_id, self._write_cells(parent, naming)

    def _has_these_weights(self, run: Any) -> bool:
        training = self.view.parent
        return (
            tags.WEIGHTS in training.tags
            and _tags_agree(run, training, tags.WEIGHTS, tags.DATA)
            and is_same_training(run.data.params, training.params)
        )

    def _is_this_unfinished_training(self, run: Any) -> bool:
        training = self.view.parent
        return (
            run.info.status != "FINISHED"
            and run not in self.same_weights
            and run.data.tags.get(tags.EXPERIMENT, "") == self.dvc_experiment
            and _tags_agree(run, training, tags.PLUGINS, tags.DATA)
            and is_same_training(run.data.params, training.params)
        )

    def _write_training(self, candidates: list[Any]) -> tuple[Any, dict[str, str]]:
        """Write a view without winners. Return its parent, and the tags that name new cells."""
        training = self.view.parent
        cells = (cell.result for cell in self.view.children)
        params = training.params | params_after_training(training.params, cells) | self.view.grids
        parent = next(filter(_is_open, candidates), None)
        if parent is None and candidates:  # whether it gets other winners remains to be seen
            return candidates[-1], self._new_naming(params, None)
        naming = _naming_of(parent) if parent else self._new_naming(params, None)
        return self._write_parent(parent, training, naming), naming

    def _write_outcome(self, candidates: list[Any]) -> tuple[Any, dict[str, str]]:
        """Write a view with winners. Return its parent, and the tags that name new cells."""
        training = self.view.parent
        later_params, scores = outcome(training.params, [cell.result for cell in self.view.winners])
        params = {**training.params, **later_params, **self.view.grids}
        points = training.points + [(name, 0, score) for name, score in scores.items()]
        view = replace(training, params=params, points=points)
        for run in candidates:
            if is_same_result(run.data, Result(params, scores)):
                self.experiment.write(run, _without_lasting_tags(view))
                return run, _naming_of(run)
        free = (run for run in candidates if _is_open(run))
        parent = next((run for run in free if not contradict(run.data.params, params)), None)
        naming = self._new_naming(params, parent)
        return self._write_parent(parent, view, naming), naming

    def _write_parent(self, run: Any, view: RunView, naming: dict[str, str]) -> Any:
        """Write the view into an open parent, or for None into a new one, and return that."""
        view = _named(view, naming, {tags.RUN: self.view.run})
        run = run or self.experiment.create(view)
        self.experiment.write(run, view)
        return run

    def _new_naming(self, params: dict[str, str], parent: Any) -> dict[str, str]:
        """Return the tags that tell this parent from the model's others."""
        taken: dict[str, dict[str, str]] = {}
        for run in self.parents:
            if run is not parent:
                taken.setdefault(_label_of(run.data.tags), run.data.params)
        naming = {tags.CHANGES: new_label(params, self.changes, taken) or tags.NONE}
        return naming | ({tags.EXPERIMENT: self.dvc_experiment} if self.dvc_experiment else {})

    def _write_cells(self, parent: Any, naming: dict[str, str]) -> dict[str, ExportedMethod]:
        """Write each cell into its run, and return the exported winners by their runs' ids."""
        if not self.view.children:
            return {}
        model = {f"params.{key}": self.view.parent.params[key] for key in ("model", "seed")}
        others = [run for run in self.experiment.search(model) if tags.PARENT in run.data.tags]
        names = {run.info.run_name for run in others}
        parent_ids = {run.info.run_id for run in (parent, *self.same_weights)}
        # Earlier releases gave each DVC experiment its own copies, of which the parent's count.
        others.sort(key=lambda run: run.data.tags[tags.PARENT] != parent.info.run_id)
        exported = {}
        for cell in self.view.children:
            siblings = (run for run in others if run.data.tags[tags.PARENT] in parent_ids)
            run = next((run for run in siblings if is_same_result(run.data, cell.result)), None)
            if run:
                others.remove(run)
            if run and tags.SELECTED in run.data.tags:
                cell = _without_lasting_tags(cell)
                if run.data.tags[tags.SELECTED] == "true":
                    cell = replace(cell, tags=cell.tags | {tags.SELECTED: "true"})
            else:
                if run:
                    names.discard(run.info.run_name)
                cell = _named(cell, naming, {tags.PARENT: parent.info.run_id})
                cell.tags[tags.NAME] = numbered(cell.tags[tags.NAME], names)
                names.add(cell.tags[tags.NAME])
            run = run or self.experiment.create(cell)
            self.experiment.write(run, cell)
            if cell.exported:
                exported[run.info.run_id] = cell.exported
        if not self.dvc_experiment:  # which replaces none of the study's results
            for run in others:
                is_sibling = run.data.tags[tags.PARENT] in parent_ids
                if is_sibling and run.data.tags.get(tags.EXPERIMENT) == naming.get(tags.EXPERIMENT):
                    self.experiment.set_tags(run, {tags.CURRENT: "false"})
        return exported


def _is_open(parent: Any) -> bool:
    return not has_test_scores(parent) and tags.UNSETTLED not in parent.data.tags


def _tags_agree(run: Any, view: RunView, *names: str) -> bool:
    return all(run.data.tags.get(name) == view.tags.get(name) for name in names)


def _naming_of(parent: Any) -> dict[str, str]:
    stored = parent.data.tags
    return {name: stored[name] for name in (tags.CHANGES, tags.EXPERIMENT) if name in stored}


def _label_of(naming: dict[str, str]) -> str:
    return "" if naming[tags.CHANGES] == tags.NONE else naming[tags.CHANGES]


def _named(view: RunView, naming: dict[str, str], more_tags: dict[str, str]) -> RunView:
    """Return the view with these tags, and with the name that they give it."""
    name = run_name(view.name, _label_of(naming), naming.get(tags.EXPERIMENT, ""))
    return replace(view, tags=view.tags | naming | more_tags | {tags.NAME: name})


def _without_lasting_tags(view: RunView) -> RunView:
    kept = {name: value for name, value in view.tags.items() if name not in _LASTING_TAGS}
    return replace(view, tags=kept)
