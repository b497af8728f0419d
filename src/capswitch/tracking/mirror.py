"""Bring MLflow in line with views of results/. Doing it twice changes nothing."""

import json
import math
import os
import socket
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from capswitch.config.locations import study_folder
from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.files import atomic, read_document
from capswitch.stages.shared.outputs import REPORT
from capswitch.stages.shared.task import RESULTS, SCRATCH
from capswitch.tracking.run_matching import (
    KEY,
    SETTINGS,
    dvc_experiment_name,
    find_child,
    is_same_model,
)
from capswitch.tracking.run_views import EXPERIMENT, UNFINISHED, ModelView, Point, RunView

DATABASE = "mlflow.db"
_EXAMPLES = "examples.json"
# Tags
_PARENT = "mlflow.parentRunId"
_REPORT = "capswitch.report"  # the digest of the report that is attached
_RUN = "capswitch.run"  # such as 'att2in-seed0'
_POINTS = "capswitch.points"  # the digest of the points that have been logged
_WORKSPACE = "capswitch.workspace"  # the digest of the machine and folder that wrote last
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default a server that is down is retried for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def _repair_artifact_paths(experiment_id: str) -> None:
    """Point the study's database at its present mlruns/ folder.

    MLflow's absolute paths go stale when a study moves, and it has no call to mend them.
    """
    ending = f"/mlruns/{experiment_id}"
    location = f"{study_folder()}{ending}"
    where = "WHERE experiment_id = :experiment_id"
    values = {"experiment_id": experiment_id, "location": location}
    with closing(sqlite3.connect(study_folder() / DATABASE, timeout=60)) as database, database:
        rows = database.execute(f"SELECT artifact_location FROM experiments {where}", values)
        (stored,) = rows.fetchone()
        if stored != location and stored.endswith(ending):
            database.execute(
                f"UPDATE experiments SET artifact_location = :location {where}", values
            )
            run_location = ":location || '/' || run_uuid || '/artifacts'"
            database.execute(f"UPDATE runs SET artifact_uri = {run_location} {where}", values)


def examples_table(run: str) -> dict[str, list[Any]]:
    """Return columns of pictures, references and a model's captions, from the report's examples."""
    from PIL import Image

    path = REPORT.with_name(_EXAMPLES)
    examples = read_document(path, "examples")["examples"] if path.exists() else []
    has_pictures = all(example["picture"] for example in examples)
    table: dict[str, list[Any]] = defaultdict(list)
    for example in examples:
        if has_pictures:
            table["picture"].append(Image.open(path.parent / example["picture"]).copy())
        table["file"].append(example["file"])
        table["references"].append("\n".join(example["references"]))
        for method, caption in example["captions"][run].items():
            table[method].append(caption)
    return dict(table)


class Mirror:
    """Writes views into one MLflow experiment. `run` is always MLflow's `Run` here."""

    def __init__(self, experiment: str, data_name: str = "", data_path: str = "") -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        import mlflow  # only now, as it reads those settings when it is imported

        self.mlflow: Any = mlflow
        self.experiment_name = experiment
        self.experiment_id: str | None = None  # None until it has connected
        self.data_name = data_name
        self.data_path = data_path
        self.shown: dict[str, ModelView] = {}  # the latest view of each model, by its name
        # Each curve's steps and values by run id, so that a history is read only once.
        self.logged_curves: dict[str, dict[str, set[tuple[int, Any]]]] = {}
        self.workspace = digest_of([socket.gethostname(), str(Path.cwd())])

    def show(self, views: Iterable[ModelView]) -> None:
        """Create or update the runs of each view that has changed since the last call."""
        # One writer at a time: processes that create the database together crash.
        lock = locks.acquire(study_folder() / SCRATCH / "locks" / "mlflow", wait=True)
        assert lock is not None
        with closing(lock):
            if self.experiment_id is None:
                self._connect()
            changed = [view for view in views if self.shown.get(view.parent.name) != view]
            try:
                parent_ids = [self._show_model(view) for view in changed]
            except Exception:
                self.logged_curves.clear()  # a batch may have arrived in part
                raise
            # Only now, so that a failed upload costs no model its scores.
            for view, parent_id in zip(changed, parent_ids, strict=True):
                self._upload_report(view, self.client.get_run(parent_id))
                self.shown[view.parent.name] = view

    def _local_database(self) -> str:
        """Return the URI of the study's database, which is created if need be."""
        path = study_folder() / DATABASE
        if not path.exists():
            # MLflow cannot finish a database whose creation was cut short.
            with atomic(path) as scratch:
                self.mlflow.MlflowClient(f"sqlite:///{scratch}").search_experiments()
        return f"sqlite:///{path}"

    def _connect(self) -> None:
        """Find or create the experiment, and end the runs that this study left running."""
        server = os.environ.get("MLFLOW_TRACKING_URI")
        self.client = self.mlflow.MlflowClient(server or self._local_database())
        experiment = self.client.get_experiment_by_name(self.experiment_name)
        if experiment is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            self.experiment_id = self.client.create_experiment(self.experiment_name, tags=kind)
        else:
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(experiment.experiment_id)
            self.experiment_id = experiment.experiment_id
        if not server:
            _repair_artifact_paths(str(self.experiment_id))
        # Left behind when the machine went down. Those that do run are set right again.
        running = f"{_tag_is(_WORKSPACE, self.workspace)} and attributes.status = 'RUNNING'"
        for run in self._search(running):
            self.client.set_terminated(run.info.run_id, "KILLED")

    def _search(self, query: str) -> list[Any]:
        """Return the matching runs. Queries hold digests and identifiers, never a user's text."""
        return list(self.client.search_runs([self.experiment_id], query, max_results=10_000))

    def _show_model(self, view: ModelView) -> str:
        """Create or update a model's parent run and its children, and return the parent's id."""
        parents = self._find_parents(view)
        dvc_experiment = dvc_experiment_name(parents, view)
        if dvc_experiment:
            view = view.for_experiment(dvc_experiment)
        parents = [run for run in parents if run.data.tags.get(EXPERIMENT, "") == dvc_experiment]
        parents.sort(key=lambda run: run.data.tags[KEY].startswith(UNFINISHED))
        for duplicate in parents[1:]:  # training has ended at weights that already have a run
            self.client.delete_run(duplicate.info.run_id)
        tags = {_RUN: view.run, SETTINGS: view.settings}
        parent_id = self._show_run(view.parent, parents[0] if parents else None, tags)
        if view.children is not None:
            self._show_children(view.children, parent_id)
        return parent_id

    def _find_parents(self, view: ModelView) -> list[Any]:
        """Return the runs that show this model, in any of DVC's experiments."""
        candidates = [
            *self._search(_tag_is(KEY, view.parent.key)),
            *self._search(_tag_is(_RUN, view.run)),
            *self._search(f"attributes.run_name = '{view.parent.name}'"),
        ]
        by_id = {run.info.run_id: run for run in candidates}
        return [run for run in by_id.values() if is_same_model(run, view.parent)]

    def _show_children(self, views: list[RunView], parent_id: str) -> None:
        """Give each cell a run, and mark the runs of former cells as not current."""
        children = self._search(_tag_is(_PARENT, parent_id))
        unmatched = [run for run in children if KEY in run.data.tags]
        for view in views:
            match = find_child(unmatched, view)
            unmatched = [run for run in unmatched if run is not match]
            self._show_run(view, match, {_PARENT: parent_id})
        for run in unmatched:
            if run.data.tags.get("current") != "false":
                self._log(run.info.run_id, {}, {"current": "false", "selected": "false"}, [])

    def _upload_report(self, view: ModelView, parent: Any) -> None:
        """Attach the report and its examples to the parent run, unless it has this report."""
        run_id = parent.info.run_id
        if view.report and parent.data.tags.get(_REPORT) != view.report:
            self.client.log_artifact(run_id, str(REPORT))
            if table := examples_table(view.run):
                # log_table would append to the table of an earlier report.
                self.client.log_dict(run_id, {"columns": [], "data": []}, _EXAMPLES)
                self.client.log_table(run_id, table, _EXAMPLES)
            self._log(run_id, {}, {_REPORT: view.report}, [])

    def _log_data_set(self, run: Any, digest: str) -> None:
        entities = self.mlflow.entities
        if not (run.inputs and run.inputs.dataset_inputs):
            source = json.dumps({"uri": self.data_path or str(RESULTS / "data")})
            data = entities.Dataset(self.data_name[:500], digest, "local", source)
            self.client.log_inputs(run.info.run_id, [entities.DatasetInput(data)])

    def _show_run(self, view: RunView, run: Any, more_tags: dict[str, str]) -> str:
        """Log what the run lacks of the view, and return its id. For None, create a run."""
        tags = {**view.tags, **more_tags, KEY: view.key, _WORKSPACE: self.workspace}
        now = _milliseconds_now()
        if run is None:
            start = now - int(1000 * (view.seconds or 0))
            run = self.client.create_run(self.experiment_id, start, tags, view.name)
        run_id = run.info.run_id
        tags[_POINTS] = digest_of(view.points)
        if run.data.tags.get(_POINTS) != tags[_POINTS]:
            # Before the tag which says that they are there.
            self._log(run_id, {}, {}, self._new_points(run, view))
        new_params = {
            key: value for key, value in view.params.items() if key not in run.data.params
        }
        new_tags = {key: value for key, value in tags.items() if run.data.tags.get(key) != value}
        self._log(run_id, new_params, new_tags, [])
        if self.data_name and "data_digest" in tags:
            self._log_data_set(run, tags["data_digest"])
        if run.info.status != view.status:
            if view.status in ("RUNNING", "SCHEDULED"):
                self.client.update_run(run_id, view.status)
            else:
                self.client.set_terminated(run_id, view.status, now)
        return str(run_id)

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

    def _log(
        self, run_id: str, params: dict[str, str], tags: dict[str, str], points: list[Point]
    ) -> None:
        """Send all of these in one request, or none if there is nothing to send."""
        entities = self.mlflow.entities
        now = _milliseconds_now()
        if params or tags or points:
            self.client.log_batch(
                run_id,
                metrics=[entities.Metric(name, value, now, step) for name, step, value in points],
                params=[entities.Param(key, value) for key, value in params.items()],
                tags=[entities.RunTag(key, value) for key, value in tags.items()],
            )


def _tag_is(tag: str, value: str) -> str:
    """Return the condition in MLflow's search syntax."""
    return f"tags.`{tag}` = '{value}'"


def _milliseconds_now() -> int:
    return int(1000 * time.time())
