"""One study's runs in one MLflow experiment. `run` is always MLflow's `Run` here."""

import getpass
import json
import math
import socket
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag

from capswitch.config.locations import study_folder
from capswitch.core.digests import digest_of
from capswitch.core.files import write_json
from capswitch.tracking import tags
from capswitch.tracking.best_view import VIEW_TAG, view_state
from capswitch.tracking.local_database import database_uri, follow_the_study
from capswitch.tracking.run_views import Point, RunView

_MOST_RUNS = 50_000  # that MLflow returns for one search


class Experiment:
    """Finds and writes runs. On a server it sees only those of this study."""

    def __init__(self, name: str, server: str | None, data_name: str, data_path: str) -> None:
        self.client: Any = mlflow.MlflowClient(server or database_uri())
        self.server = server
        self.data_name = data_name
        self.data_path = data_path
        self.study_id = _study_id()
        self.workspace = digest_of([socket.gethostname(), str(Path.cwd())])
        # Each curve's steps and values by run id, so that a history is read only once.
        self.logged_curves: dict[str, dict[str, set[tuple[int, Any]]]] = {}
        self.id = self._open(name)

    def _open(self, name: str) -> str:
        """Find or create the experiment, with its saved view, and return its id."""
        if self.client.get_experiment_by_name(name) is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            self.client.create_experiment(name, tags=kind)
        experiment = self.client.get_experiment_by_name(name)
        experiment_id: str = experiment.experiment_id
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment_id)
        if VIEW_TAG not in experiment.tags:
            state = view_state(is_shared=bool(self.server))
            self.client.set_experiment_tag(experiment_id, VIEW_TAG, state)
        if not self.server:
            follow_the_study(experiment_id, experiment.artifact_location)
        return experiment_id

    def end_abandoned_runs(self) -> None:
        """End what this folder left running when it went down. What does run is set right again."""
        for run in self.search({f"tags.`{tags.WORKSPACE}`": self.workspace, "status": "RUNNING"}):
            if run.data.metrics:
                self.client.set_terminated(run.info.run_id, "KILLED")
            else:  # cut off as it was created, so nothing would find it again
                self.client.delete_run(run.info.run_id)

    def search(self, conditions: Mapping[str, str]) -> list[Any]:
        """Return our runs with these values, which are digests and identifiers, never free text."""
        query = " and ".join(f"{key} = '{value}'" for key, value in conditions.items())
        return list(filter(self._is_ours, self.search_all(query)))

    def search_all(self, query: str) -> list[Any]:
        """Return the runs that match a filter, whoever made them."""
        return list(self.client.search_runs([self.id], query, max_results=_MOST_RUNS))

    def _is_ours(self, run: Any) -> bool:
        """Return whether this study made the run. Its own database goes wherever it goes."""
        owner = run.data.tags.get(tags.STUDY)
        return owner == self.study_id if self.server else owner is not None

    def create(self, view: RunView) -> Any:
        """Return a new run for the view, which `write` then fills."""
        start = _milliseconds_now() - int(1000 * (view.seconds or 0))
        owner = {tags.STUDY: self.study_id, tags.WORKSPACE: self.workspace}
        with suppress(KeyError, OSError):  # a container's user may have no name
            owner["mlflow.user"] = getpass.getuser()
        return self.client.create_run(self.id, start, owner, view.tags[tags.NAME])

    def write(self, run: Any, view: RunView) -> None:
        """Log what the run lacks of the view."""
        run_id, stored = run.info.run_id, run.data
        params = {key: value for key, value in view.params.items() if key not in stored.params}
        points_digest = digest_of(view.points)
        owner = {tags.STUDY: self.study_id, tags.WORKSPACE: self.workspace}
        # In this order, a run that has scores can be found again, and the digest tells the truth.
        self.log(run_id, params=params)
        self.set_tags(run, view.tags | owner)
        if stored.tags.get(tags.POINTS) != points_digest:
            self.log(run_id, points=self._new_points(run, view))
            self.set_tags(run, {tags.POINTS: points_digest})
        if self.data_name and not (run.inputs and run.inputs.dataset_inputs):
            source = json.dumps({"uri": self.data_path})
            data = Dataset(self.data_name[:500], view.tags[tags.DATA], "local", source)
            self.client.log_inputs(run_id, [DatasetInput(data)])
        if run.info.status != view.status:
            if view.status in ("RUNNING", "SCHEDULED"):
                self.client.update_run(run_id, view.status)
            else:
                self.client.set_terminated(run_id, view.status, _milliseconds_now())

    def set_tags(self, run: Any, values: Mapping[str, str]) -> None:
        """Set those of the tags that differ, in MLflow and in `run`."""
        stored = run.data.tags
        changed = [RunTag(key, value) for key, value in values.items() if stored.get(key) != value]
        if changed:
            self.client.log_batch(run.info.run_id, tags=changed)
            stored.update(values)

    def log(
        self,
        run_id: str,
        params: Mapping[str, str] | None = None,
        points: list[Point] | None = None,
    ) -> None:
        """Send these in one batch, or none if there is nothing to send."""
        now = _milliseconds_now()
        if params or points:
            metrics = [Metric(name, value, now, step) for name, step, value in points or ()]
            entries = [Param(key, value) for key, value in (params or {}).items()]
            self.client.log_batch(run_id, metrics, entries)

    def _new_points(self, run: Any, view: RunView) -> list[Point]:
        """Return the view's finite points that the run lacks, and count them as logged."""
        run_id, latest = run.info.run_id, run.data.metrics
        curves = self.logged_curves.setdefault(run_id, {})
        # A score has only step 0, and its latest value comes with the run.
        curve_names = {name for name, step, _ in view.points if step != 0}
        for name in curve_names - curves.keys():
            history = self.client.get_metric_history(run_id, name) if name in latest else ()
            curves[name] = {(metric.step, metric.value) for metric in history}
        new = []
        for name, step, value in view.points:
            logged = curves[name] if name in curves else {(0, latest.get(name))}
            if (step, value) not in logged and math.isfinite(value):
                new.append((name, step, value))
                logged.add((step, value))
        return new


def _study_id() -> str:
    """Return the study's random id. It stays if the folder is renamed. A copy gets another."""
    path = study_folder() / "mlruns" / "study.json"
    inode = study_folder().stat().st_ino
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["inode"] == inode:
            return str(stored["id"])
    study_id = uuid.uuid4().hex
    write_json(path, {"id": study_id, "inode": inode})
    return study_id


def _milliseconds_now() -> int:
    return int(1000 * time.time())
