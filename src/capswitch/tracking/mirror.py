"""Bring MLflow in line with views of results/. Doing it twice changes nothing."""

import math
import os
import socket
import sqlite3
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from capswitch.config.locations import home
from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.files import atomic
from capswitch.stages.shared.outputs import REPORT
from capswitch.stages.shared.task import SCRATCH
from capswitch.tracking.run_views import UNFINISHED, WEIGHTS, ModelView, Point, RunView

DATABASE = "mlflow.db"
_KEY = "capswitch.key"
_PARENT = "mlflow.parentRunId"
_REPORT = "capswitch.report"
_WORKSPACE = "capswitch.workspace"
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default a server that is down is retried for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def _keep_artifacts_at_home(experiment: str) -> None:
    """MLflow's absolute paths go stale when a study moves, and it has no call to mend them."""
    ending = f"/mlruns/{experiment}"
    here = f"{home()}{ending}"
    with closing(sqlite3.connect(home() / DATABASE, timeout=60)) as database, database:
        which = "WHERE experiment_id = :experiment"
        values = {"experiment": experiment, "here": here}
        (stored,) = database.execute(f"SELECT artifact_location FROM experiments {which}", values)
        if stored[0] != here and stored[0].endswith(ending):
            database.execute(f"UPDATE experiments SET artifact_location = :here {which}", values)
            place = ":here || '/' || run_uuid || '/artifacts'"
            database.execute(f"UPDATE runs SET artifact_uri = {place} {which}", values)


def _agree(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """An upgrade may add a parameter, and a study a metric. Neither makes another run."""
    return all(first[key] == second[key] for key in first.keys() & second.keys())


def _is_model(run: Any, view: RunView) -> bool:
    tags, key = run.data.tags, run.data.tags.get(_KEY, "")
    weights = key.startswith(UNFINISHED) or tags.get(WEIGHTS, "") == view.tags.get(WEIGHTS)
    data = tags.get("data_digest") == view.tags.get("data_digest")
    return bool(key == view.key or (weights and data and _agree(run.data.params, view.params)))


def _is_cell(run: Any, view: RunView) -> bool:
    scores = {name: value for name, _, value in view.points if name.startswith("val/")}
    return _agree(run.data.params, view.params) and _agree(run.data.metrics, scores)


class Mirror:
    def __init__(self, experiment: str) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        import mlflow  # only now, as it reads those settings when it is imported

        self.mlflow: Any = mlflow
        self.experiment_name = experiment
        self.experiment: str | None = None
        self.shown: dict[str, ModelView] = {}
        self.workspace = digest_of([socket.gethostname(), str(Path.cwd())])

    def show(self, views: Iterable[ModelView]) -> None:
        # One writer at a time: processes that create the database together crash.
        lock = locks.acquire(home() / SCRATCH / "locks" / "mlflow", wait=True)
        assert lock is not None
        with closing(lock):
            if self.experiment is None:
                self._connect()
            for view in views:
                if self.shown.get(view.parent.name) != view:
                    self._show_model(view)
                    self.shown[view.parent.name] = view

    def _own_database(self) -> str:
        path = home() / DATABASE
        if not path.exists():
            # MLflow cannot finish a database whose creation was cut short.
            with atomic(path) as scratch:
                self.mlflow.MlflowClient(f"sqlite:///{scratch}").search_experiments()
        return f"sqlite:///{path}"

    def _connect(self) -> None:
        uri = os.environ.get("MLFLOW_TRACKING_URI") or self._own_database()
        self.client = self.mlflow.MlflowClient(uri)
        found = self.client.get_experiment_by_name(self.experiment_name)
        if found is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            self.experiment = self.client.create_experiment(self.experiment_name, tags=kind)
        else:
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            self.experiment = found.experiment_id
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            _keep_artifacts_at_home(str(self.experiment))
        # Left behind when the machine went down. Those that do run are set right again.
        for run in self._find(_WORKSPACE, self.workspace, " and attributes.status = 'RUNNING'"):
            self.client.set_terminated(run.info.run_id, "KILLED")

    def _find(self, tag: str, value: str, condition: str = "") -> list[Any]:
        """Values are digests and run ids, never a user's text."""
        query = f"tags.`{tag}` = '{value}'{condition}"
        return list(self.client.search_runs([self.experiment], query, max_results=10_000))

    def _show_model(self, view: ModelView) -> None:
        query = f"attributes.run_name = '{view.parent.name}'"  # an identifier and a number
        named = self.client.search_runs([self.experiment], query, max_results=10_000)
        runs = {n.info.run_id: n for n in (*self._find(_KEY, view.parent.key), *named)}.values()
        found = [run for run in runs if _is_model(run, view.parent)]
        found.sort(key=lambda run: run.data.tags[_KEY].startswith(UNFINISHED))
        for repeat in found[1:]:  # training has ended at weights that already have a run
            self.client.delete_run(repeat.info.run_id)
        parent = self._show_run(view.parent, found[0] if found else None, {})
        if view.report and not (found and found[0].data.tags.get(_REPORT) == view.report):
            self.client.log_artifact(parent, str(REPORT))
            self._log(parent, {}, {_REPORT: view.report}, [])
        if view.children is None:
            return
        children = [run for run in self._find(_PARENT, parent) if _KEY in run.data.tags]
        for child in view.children:
            same = (run for run in children if run.data.tags[_KEY] == child.key)
            run = next(same, None) or next((n for n in children if _is_cell(n, child)), None)
            children = [each for each in children if each is not run]
            self._show_run(child, run, {_PARENT: parent})
        for former in children:
            if former.data.tags.get("current") != "false":
                self._log(former.info.run_id, {}, {"current": "false", "selected": "false"}, [])

    def _show_run(self, view: RunView, run: Any, more_tags: dict[str, str]) -> str:
        tags = {**view.tags, **more_tags, _KEY: view.key, _WORKSPACE: self.workspace}
        now = int(1000 * time.time())
        if run is None:
            start = now - int(1000 * (view.seconds or 0))
            run = self.client.create_run(self.experiment, start, tags, view.name)
        run_id = run.info.run_id
        self._log(
            run_id,
            {key: value for key, value in view.params.items() if key not in run.data.params},
            {key: value for key, value in tags.items() if run.data.tags.get(key) != value},
            self._new_points(run, view.points),
        )
        if run.info.status != view.status:
            if view.status in ("RUNNING", "SCHEDULED"):
                self.client.update_run(run_id, view.status)
            else:
                self.client.set_terminated(run_id, view.status, now)
        return str(run_id)

    def _new_points(self, run: Any, points: list[Point]) -> list[Point]:
        latest = run.data.metrics
        logged = {(name, 0, value) for name, value in latest.items()}
        for name in {name for name, step, _ in points if step} & latest.keys():
            logged.discard((name, 0, latest[name]))
            history = self.client.get_metric_history(run.info.run_id, name)
            logged |= {(name, each.step, each.value) for each in history}
        return [point for point in points if point not in logged and math.isfinite(point[2])]

    def _log(
        self, run_id: str, params: dict[str, str], tags: dict[str, str], points: list[Point]
    ) -> None:
        entities, now = self.mlflow.entities, int(1000 * time.time())
        if params or tags or points:
            self.client.log_batch(
                run_id,
                metrics=[entities.Metric(name, value, now, step) for name, step, value in points],
                params=[entities.Param(*pair) for pair in params.items()],
                tags=[entities.RunTag(*pair) for pair in tags.items()],
            )
