"""Bring MLflow in line with views of results/. Doing it twice changes nothing."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from capswitch.config.locations import study_folder
from capswitch.core import locks
from capswitch.stages.shared.task import RESULTS, SCRATCH
from capswitch.tracking.best_view import directions
from capswitch.tracking.experiment import Experiment
from capswitch.tracking.logged_models import log_models
from capswitch.tracking.migration import migrate, old_parents
from capswitch.tracking.model_runs import ModelRuns
from capswitch.tracking.report_artifacts import attach_report
from capswitch.tracking.run_views import ModelView


class Mirror:
    """Writes views into one MLflow experiment.

    `uncommitted` is how the study differs from its commit, which names a DVC experiment's runs.
    """

    def __init__(
        self, name: str, data_name: str = "", data_path: str = "", uncommitted: Sequence[str] = ()
    ) -> None:
        self.name = name
        self.data_name = data_name
        self.data_path = data_path or str(RESULTS / "data")
        self.uncommitted = uncommitted
        self.server = os.environ.get("MLFLOW_TRACKING_URI")
        self.experiment: Experiment | None = None  # None until it has connected
        self.old_parents: list[Any] = []  # of earlier releases, and not known to be ours
        self.shown: dict[str, ModelView] = {}  # the latest view of each model and seed

    def show(self, views: Iterable[ModelView]) -> None:
        """Create or update the runs of each view that has changed since the last call."""
        # One writer at a time: processes that create the database together crash.
        lock = locks.acquire(study_folder() / SCRATCH / "locks" / "mlflow", wait=True)
        assert lock is not None
        with closing(lock):
            try:
                self._show([view for view in views if self.shown.get(view.run) != view])
            except Exception:
                self.experiment = None  # a batch may have arrived in part, so start afresh
                raise

    def directions(self) -> str:
        """Return the way to the view of all winners, once `show` has succeeded."""
        assert self.experiment
        return directions(self.server, self.experiment.id)

    def _show(self, views: list[ModelView]) -> None:
        if self.experiment is None:
            self.experiment = Experiment(self.name, self.server, self.data_name, self.data_path)
            self.old_parents = migrate(self.experiment, old_parents(self.experiment), views)
            self.experiment.end_abandoned_runs()
        else:  # on a server, a new view may show that more of them are ours
            self.old_parents = migrate(self.experiment, self.old_parents, views)
        dvc_experiment = os.environ.get("DVC_EXP_NAME", "")
        changes = self.uncommitted if dvc_experiment else ()
        written = [
            ModelRuns(self.experiment, view, dvc_experiment, changes).write() for view in views
        ]
        # Only now, so that a failed upload costs no model its scores.
        for view, (parent_id, exported_winners) in zip(views, written, strict=True):
            attach_report(self.experiment, parent_id, view)
            log_models(self.experiment, parent_id, exported_winners)
            self.shown[view.run] = view
