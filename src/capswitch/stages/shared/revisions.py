"""Hold a Hugging Face model to one revision across processes, attempts and jobs."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.files import write_text
from capswitch.data.hub_files import resolve_revision
from capswitch.stages.shared.task import SCRATCH, Task

NOTE = "revisions"  # in a job's record: the revision of each model's name
_RUN_PINS = SCRATCH / "revisions"


def start_run(revisions: Mapping[str, str]) -> None:
    """Forget the last run's revisions, and hold the models named here to these."""
    shutil.rmtree(_RUN_PINS, ignore_errors=True)
    for name, revision in revisions.items():
        write_text(_RUN_PINS / digest_of(name), revision)


def run_revision(task: Task, name: str, key: str) -> str | None:
    """Return the revision that all jobs of this run use, or None for a folder."""
    place = task.context.place(name)
    if Path(place).is_dir():
        return None
    pin = _RUN_PINS / digest_of(name)
    with ExitStack() as stack:
        if lock := locks.acquire(SCRATCH / "locks" / f"revision-{pin.name}", wait=True):
            stack.enter_context(lock)
        if not pin.exists():
            write_text(pin, str(resolve_revision(place, key)))
    return _noted(task, name, pin.read_text())


def job_revision(task: Task, name: str, key: str) -> str | None:
    """Return the revision with which this job began, for work that resumes in a later run."""
    pin = task.job.unfinished / "revisions" / digest_of(name)  # goes when the job is published
    if pin.exists():
        return _noted(task, name, pin.read_text())
    revision = run_revision(task, name, key)
    if revision:
        write_text(pin, revision)
    return revision


def _noted(task: Task, name: str, revision: str) -> str:
    """Note the revision for the job's record, and return it."""
    task.notes.setdefault(NOTE, {})[name] = revision
    return revision
