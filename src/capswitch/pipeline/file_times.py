"""Make Snakemake schedule what the plan says. It goes by file times, and the plan by records.

A stale job gets one more input, which is newer than its outputs. A current job's outputs are made
as new as its inputs, since a copy or a `dvc checkout` leaves times in any order.
"""

import os
import re
import time
from contextlib import suppress

from capswitch.core.files import write_text
from capswitch.pipeline.plan import Plan
from capswitch.stages.shared.task import SCRATCH, Job

STALE_NOTES = SCRATCH / "stale"
_SECOND = 10**9  # in nanoseconds; some file systems keep times no finer


class FileTimes:
    """Adjusts the times of each job's files, once in a run."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._adjusted: set[str] = set()  # job ids

    def extra_inputs(self, job: Job) -> list[str]:
        """Return the path of a new note for a stale job, and nothing for any other."""
        if job.id not in self.plan.reasons:
            self._mark_current(job)
            return []
        reason = self.plan.reasons[job.id]
        # It is named for the reason, which `snakemake -n` then shows.
        name = re.sub(r"[^\w.]+", "_", reason, flags=re.ASCII)[:100].strip("_")
        note = STALE_NOTES / job.id.replace("/", "-") / name
        if job.id not in self._adjusted:
            self._adjusted.add(job.id)
            # With the time in it, as Snakemake overlooks a small input whose content it knows.
            write_text(note, f"{reason}.\n{time.time_ns()}\n")
            self._make_an_output_older(job, note.stat().st_mtime_ns)
        return [str(note)]

    def _make_an_output_older(self, job: Job, time_ns: int) -> None:
        """Backdate the job's smallest output, unless one is clearly older than this time."""
        outputs = self._existing_outputs(job)
        if outputs and min(map(_get_time, outputs)) >= time_ns - _SECOND:
            # A new time means a new digest, which costs least for the smallest.
            _set_time(min(outputs, key=os.path.getsize), time_ns - 2 * _SECOND)

    def _mark_current(self, job: Job) -> None:
        """Make the outputs of a current job, and of those before it, as new as their inputs."""
        if job.id in self._adjusted or job.id in self.plan.due:
            return
        self._adjusted.add(job.id)
        for need in job.needs:
            self._mark_current(self.plan.jobs[need])
        inputs = [file for files in job.inputs.values() for file in files]
        newest = max(map(_get_time, inputs), default=0)
        for path in self._existing_outputs(job):
            if _get_time(path) < newest:
                _set_time(path, newest)

    def _existing_outputs(self, job: Job) -> list[str]:
        return [path for path in self.plan.outputs[job.id] if os.path.lexists(path)]


def _timestamp_file(path: str) -> str:
    """Return the file by which Snakemake knows the time of a file or folder."""
    marker = f"{path}/.snakemake_timestamp"
    return marker if os.path.exists(marker) else path


def _get_time(path: str) -> int:
    return os.lstat(_timestamp_file(path)).st_mtime_ns


def _set_time(path: str, time_ns: int) -> None:
    with suppress(OSError):  # the job is then scheduled, and keeps its outputs
        os.utime(_timestamp_file(path), ns=(time_ns, time_ns), follow_symlinks=False)
