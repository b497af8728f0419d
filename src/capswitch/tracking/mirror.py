"""Bring MLflow in line with views of results/. Doing it twice changes nothing."""

import json
import math
import os
import socket
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from capswitch.config.locations import home
from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.files import atomic, read_document
from capswitch.stages.shared.outputs import REPORT
from capswitch.stages.shared.task import RESULTS, SCRATCH
from capswitch.tracking.run_views import EXPERIMENT, UNFINISHED, WEIGHTS, ModelView, Point, RunView

DATABASE = "mlflow.db"
_KEY = "capswitch.key"
_PARENT = "mlflow.parentRunId"
_REPORT = "capswitch.report"
_RUN = "capswitch.run"
_SETTINGS = "capswitch.settings"
_POINTS = "capswitch.points"
_EXAMPLES = "examples.json"
_WORKSPACE = "capswitch.workspace"
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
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
    # A run of format 1 has no such tag, but its key was made from its weights.
    weights = weights or key == digest_of([run.data.params, *view.origin])
    data = tags.get("data_digest") == view.tags.get("data_digest")
    return bool(key == view.key or (weights and data and _agree(run.data.params, view.params)))


def _is_cell(run: Any, view: RunView) -> bool:
    scores = {name: value for name, _, value in view.points if name.startswith("val/")}
    # Another release or machine rounds a score such as a cosine differently.
    return _agree(run.data.params, view.params) and all(
        math.isclose(run.data.metrics[name], scores[name], rel_tol=1e-5, abs_tol=1e-4)
        for name in scores.keys() & run.data.metrics.keys()
    )


def _dvc_experiment(parents: list[Any], view: ModelView) -> str:
    """Its name, also later on, for as long as the study has that experiment's parameters."""
    if name := os.environ.get("DVC_EXP_NAME"):
        return name
    same = (run.data.tags for run in parents if run.data.tags.get(_SETTINGS) == view.settings)
    return min((tags.get(EXPERIMENT, "") for tags in same), default="")


def examples_table(run: str) -> dict[str, list[Any]]:
    """Columns of pictures, references and one model's captions, from the report's examples."""
    from PIL import Image

    path = REPORT.with_name(_EXAMPLES)
    examples = read_document(path, "examples")["examples"] if path.exists() else []
    table: dict[str, list[Any]] = defaultdict(list)
    for each in examples:
        if all(other["picture"] for other in examples):
            table["picture"].append(Image.open(path.parent / each["picture"]).copy())
        table["file"].append(each["file"])
        table["references"].append("\n".join(each["references"]))
        for method, caption in each["captions"][run].items():
            table[method].append(caption)
    return dict(table)


class Mirror:
    def __init__(self, experiment: str, data_name: str = "", data_path: str = "") -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        import mlflow  # only now, as it reads those settings when it is imported

        self.mlflow: Any = mlflow
        self.experiment_name, self.data_name, self.data_path = experiment, data_name, data_path
        self.experiment: str | None = None
        self.shown: dict[str, ModelView] = {}
        # Each curve's steps and values by run, so that a history is read only once.
        self.logged: dict[str, dict[str, set[tuple[int, Any]]]] = {}
        self.workspace = digest_of([socket.gethostname(), str(Path.cwd())])

    def show(self, views: Iterable[ModelView]) -> None:
        # One writer at a time: processes that create the database together crash.
        lock = locks.acquire(home() / SCRATCH / "locks" / "mlflow", wait=True)
        assert lock is not None
        with closing(lock):
            if self.experiment is None:
                self._connect()
            changed = [view for view in views if self.shown.get(view.parent.name) != view]
            try:
                parents = [self._show_model(view) for view in changed]
            except Exception:
                self.logged.clear()  # a batch may have arrived in part
                raise
            # Only now, so that a failed upload costs no model its scores.
            for view, parent in zip(changed, parents, strict=True):
                self._attach(view, self.client.get_run(parent))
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
        """Values are digests, run ids and identifiers, never a user's text."""
        query = f"tags.`{tag}` = '{value}'{condition}"
        return list(self.client.search_runs([self.experiment], query, max_results=10_000))

    def _show_model(self, view: ModelView) -> str:
        query = f"attributes.run_name = '{view.parent.name}'"  # an identifier and a number
        named = self.client.search_runs([self.experiment], query, max_results=10_000)
        tagged = (*self._find(_KEY, view.parent.key), *self._find(_RUN, view.run))
        runs = {run.info.run_id: run for run in (*tagged, *named)}.values()
        found = [run for run in runs if _is_model(run, view.parent)]
        if experiment := _dvc_experiment(found, view):
            view = view.under(experiment)
        found = [run for run in found if run.data.tags.get(EXPERIMENT, "") == experiment]
        found.sort(key=lambda run: run.data.tags[_KEY].startswith(UNFINISHED))
        for repeat in found[1:]:  # training has ended at weights that already have a run
            self.client.delete_run(repeat.info.run_id)
        own = {_RUN: view.run, _SETTINGS: view.settings}
        parent = self._show_run(view.parent, found[0] if found else None, own)
        if view.children is None:
            return parent
        children = [run for run in self._find(_PARENT, parent) if _KEY in run.data.tags]
        for child in view.children:
            same = (run for run in children if run.data.tags[_KEY] == child.key)
            run = next(same, None) or next((n for n in children if _is_cell(n, child)), None)
            children = [each for each in children if each is not run]
            self._show_run(child, run, {_PARENT: parent})
        for former in children:
            if former.data.tags.get("current") != "false":
                self._log(former.info.run_id, {}, {"current": "false", "selected": "false"}, [])
        return parent

    def _attach(self, view: ModelView, parent: Any) -> None:
        run_id = parent.info.run_id
        if view.report and parent.data.tags.get(_REPORT) != view.report:
            self.client.log_artifact(run_id, str(REPORT))
            if table := examples_table(view.run):
                # log_table would append to the table of an earlier report.
                self.client.log_dict(run_id, {"columns": [], "data": []}, _EXAMPLES)
                self.client.log_table(run_id, table, _EXAMPLES)
            self._log(run_id, {}, {_REPORT: view.report}, [])

    def _name_data_set(self, run: Any, digest: str) -> None:
        entities = self.mlflow.entities
        if not (run.inputs and run.inputs.dataset_inputs):
            source = json.dumps({"uri": self.data_path or str(RESULTS / "data")})
            data = entities.Dataset(self.data_name[:500], digest, "local", source)
            self.client.log_inputs(run.info.run_id, [entities.DatasetInput(data)])

    def _show_run(self, view: RunView, run: Any, more_tags: dict[str, str]) -> str:
        tags = {**view.tags, **more_tags, _KEY: view.key, _WORKSPACE: self.workspace}
        now = int(1000 * time.time())
        if run is None:
            start = now - int(1000 * (view.seconds or 0))
            run = self.client.create_run(self.experiment, start, tags, view.name)
        run_id = run.info.run_id
        tags[_POINTS] = digest_of(view.points)
        points = [] if run.data.tags.get(_POINTS) == tags[_POINTS] else self._new_points(run, view)
        self._log(run_id, {}, {}, points)  # before the tag which says that they are there
        self._log(
            run_id,
            {key: value for key, value in view.params.items() if key not in run.data.params},
            {key: value for key, value in tags.items() if run.data.tags.get(key) != value},
            [],
        )
        if self.data_name and "data_digest" in tags:
            self._name_data_set(run, tags["data_digest"])
        if run.info.status != view.status:
            if view.status in ("RUNNING", "SCHEDULED"):
                self.client.update_run(run_id, view.status)
            else:
                self.client.set_terminated(run_id, view.status, now)
        return str(run_id)

    def _new_points(self, run: Any, view: RunView) -> list[Point]:
        run_id, latest = run.info.run_id, run.data.metrics
        curves = self.logged.setdefault(run_id, {})
        for name in {name for name, step, _ in view.points if step} - curves.keys():
            history = self.client.get_metric_history(run_id, name) if name in latest else ()
            curves[name] = {(each.step, each.value) for each in history}
        new = []
        for name, step, value in view.points:
            known = curves[name] if name in curves else {(0, latest.get(name))}
            if (step, value) not in known and math.isfinite(value):
                new.append((name, step, value))
                known.add((step, value))
        return new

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
