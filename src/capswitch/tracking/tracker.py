"""One process beside the workflow copies results/ into MLflow as it grows.

Jobs never talk to MLflow. So nodes need no access to it, SQLite has one writer, and a server
that is down stops nothing.
"""

import gc
import os
import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from capswitch.config.locations import data_name, user_path
from capswitch.config.schema import Params
from capswitch.core.errors import CapswitchError
from capswitch.provenance.job_spec import JobSpec
from capswitch.provenance.records import all_records
from capswitch.stages.shared.task import Job
from capswitch.tracking.run_views import model_views

if TYPE_CHECKING:
    from capswitch.tracking.mirror import Mirror

_POLL_SECONDS = 5
_RETRY_SECONDS = 60
_LAST_SYNC_SECONDS = 1800  # a chat model's weights may have to be uploaded
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default a server that is down is retried for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def open_mirror(
    name: str, data_name: str = "", data_path: str = "", uncommitted: Sequence[str] = ()
) -> "Mirror":
    """Return the mirror for an experiment of this name."""
    for variable, value in _ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    # Only now, as MLflow reads those settings when it is imported.
    from capswitch.tracking.mirror import Mirror

    return Mirror(name, data_name, data_path, uncommitted)


def _mirror_arguments(params: Params) -> tuple[str, str, str]:
    """Return the experiment's name, the data set's name, and the data set's path."""
    data = params.data
    return params.tracking.experiment, data_name(data.name, data.path), user_path(data.path) or ""


class Tracker:
    """The process that runs `follow` while the workflow runs.

    It outlives a killed workflow, sees its standard input close, and marks the runs as ended.
    """

    def __init__(self, params: Params) -> None:
        command = [sys.executable, "-m", __name__, *_mirror_arguments(params)]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)

    def stop(self) -> str:
        """Wait for its last update. Return the way to the runs, or '' if MLflow is behind."""
        try:
            printed, _ = self.process.communicate(timeout=_LAST_SYNC_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            print("Warning: MLflow is not answering. Run `capswitch track` later.", file=sys.stderr)
            return ""
        return printed.decode().strip().rpartition("\n")[2]


def track_results(params: Params) -> tuple[int, str]:
    """Log all that results/ holds. Return the number of models, and the way to their runs."""
    records = all_records()
    jobs = {job_id: record.job for job_id, record in records.items()}
    views = list(model_views(jobs, records, live=False))
    if not views:
        raise CapswitchError(
            "results/ holds no trained model. Run `snakemake` or `dvc pull` first."
        )
    mirror = open_mirror(*_mirror_arguments(params))
    try:
        mirror.show(views)
    except CapswitchError:
        raise
    except Exception as error:  # MLflow passes on whatever its stores and transports raise
        raise CapswitchError(
            f"MLflow could not be updated: {_first_line(error)}. Check MLFLOW_TRACKING_URI; "
            "if mlflow.db is damaged, move it away and run this again."
        ) from None
    return len(views), mirror.directions()


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def _sync(mirror: "Mirror", jobs: Mapping[str, Job], live: bool) -> Exception | None:
    """Update MLflow once, and return the error if that fails."""
    try:
        try:
            views = list(model_views(jobs, all_records(), live=live))
        except (CapswitchError, FileNotFoundError):
            if live:  # a job moved its folder as we read; the next round will see it
                return None
            raise
        mirror.show(views)
    except Exception as error:  # whatever MLflow raises, the work goes on
        return error
    return None


def follow(name: str, data_name: str, data_path: str) -> None:
    """Update MLflow every few seconds until standard input closes, and then a last time."""
    gc.set_threshold(100_000)  # which makes MLflow's import quicker
    specs = JobSpec.read_all()
    jobs = {spec.job.id: spec.job for spec in specs}
    mirror = open_mirror(name, data_name, data_path, specs[0].context.uncommitted or ())
    warned = False
    live = True
    while live:
        failure = _sync(mirror, jobs, live=True)
        if failure and not warned:
            warned = True
            print(f"Warning: MLflow failed; work goes on. {_first_line(failure)}", file=sys.stderr)
        wait = _RETRY_SECONDS if failure else _POLL_SECONDS
        closed, _, _ = select.select([sys.stdin], [], [], wait)  # nothing is ever written to it
        live = not closed
    if _sync(mirror, jobs, live=False):
        print("Warning: MLflow is behind. Run `capswitch track` to catch up.", file=sys.stderr)
    else:
        with suppress(BrokenPipeError):  # the workflow has been killed
            os.write(sys.stdout.fileno(), mirror.directions().encode())
    gc.freeze()


if __name__ == "__main__":
    follow(*sys.argv[1:])
