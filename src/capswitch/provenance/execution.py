"""Carry out one job: keep what is current, or run the stage and publish its outputs whole."""

import shutil
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from capswitch.core import file_hooks, locks
from capswitch.core.digests import Digests, digest_of
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import (
    UNFINISHED_SUFFIX,
    read_document,
    write_document,
    write_text,
)
from capswitch.core.gpu_claims import CLAIM
from capswitch.core.interrupts import Interrupted
from capswitch.core.machine import peak_megabytes
from capswitch.core.plugins import load_plugins
from capswitch.core.progress import say
from capswitch.provenance import backups, user_files
from capswitch.provenance.job_spec import JobSpec
from capswitch.provenance.publishing import outputs, publish
from capswitch.provenance.records import (
    FOLDER_CONTENTS,
    USER_FILES,
    InputDigests,
    Record,
    input_digests,
    record_of,
)
from capswitch.provenance.staleness import (
    ATTEMPT,
    attempts_at,
    changed_inputs,
    code_digest,
    code_files,
    runs_plugin,
    versions_of,
    why_stale,
)
from capswitch.provenance.torchrun import run_in_processes
from capswitch.stages import CONCLUSIONS, STAGES
from capswitch.stages.shared.task import Context, Finished, Job, Task
from capswitch.training.files import CHECKPOINT

FAILED = ".failed"
_SECONDS = ".seconds"  # the time of earlier attempts
_DONE = ".done"  # the stage's notes, once only publishing is left


def run_job(spec: JobSpec) -> None:
    """Run the job under its lock, unless its folder is current or pinned."""
    job = spec.job
    if locks.is_held(job.lock):
        say(f"{job.id}: waiting for an earlier process that is still working on it.")
    with ExitStack() as stack:
        if lock := locks.acquire(job.lock, wait=True):
            stack.enter_context(lock)
        old_record = Record.find(job.folder)
        digests = input_digests(job)
        if missing := [path for path in digests if digests[path] is None]:
            raise CapswitchError(f"{some(missing)} changed during the run. Run again.")
        if old_record and spec.pinned:
            if replaced := changed_inputs(old_record, digests):
                raise CapswitchError(
                    f"{job.folder} was made from an earlier {some(replaced)}. Restore that, or "
                    "remove the pin from params.yaml to train again."
                )
            say(f"{job.id}: pinned, so kept as it is.")
            return
        if runs_plugin(job):  # its versions and its files cannot be judged without it
            _load_user_code(job, spec.context)
        if spec.forced or why_stale(old_record, job, digests, spec.context, Digests()):
            _run(spec, digests)
        elif old_record:
            _renewed(old_record, spec).write(job.folder)
            say(f"{job.id}: its parameters and inputs are the same, so its outputs stay.")


def _renewed(record: Record, spec: JobSpec) -> Record:
    """Return the record with today's job, and a first list of user files if it has none."""
    notes = record.notes
    if USER_FILES not in notes and runs_plugin(spec.job):
        notes = notes | {USER_FILES: user_files.read_at_load(code_files(spec.job, spec.context))}
    return replace(record, job=spec.job, notes=notes)


def run_stage(task: Task) -> None:
    """Call the stage's `run` in this process, with the plug-ins that it needs."""
    job = task.job
    _load_user_code(job, task.context)
    if job.stage not in CONCLUSIONS:
        versions = versions_of(job)
        if changed := [key for key in versions if versions[key] != job.versions.get(key)]:
            raise CapswitchError(f"The {some(sorted(changed))} changed during the run. Run again.")
    with user_files.logging_uses(task, code_files(job, task.context)):
        STAGES[job.stage].run(task)


def _load_user_code(job: Job, context: Context) -> None:
    """Load the plug-ins if the job may look one up, if only for a label, and watch their files."""
    if runs_plugin(job) or code_files(job, context):
        file_hooks.install()
    if runs_plugin(job) or not STAGES[job.stage].is_isolated:
        _load_plugins_once(tuple(context.plugins))


@cache
def _load_plugins_once(files: tuple[str, ...]) -> None:
    load_plugins(files)


def _resumable_folder(spec: JobSpec, read: InputDigests) -> Path | None:
    """Return unfinished work that rests on nothing which has changed since."""
    files, digests = code_files(spec.job, spec.context), Digests()
    for folder in attempts_at(spec.job, read):
        if not user_files.changed(user_files.logged(folder), files, digests):
            return folder
    return None


def _new_folder(job: Job, read: InputDigests) -> Path:
    """Return the folder for a new attempt at the job."""
    folder = job.unfinished / f"{job.fingerprint}-{digest_of(read)}"
    if (folder / user_files.LOG).exists():  # work from other contents of the user's files
        return folder.with_name(f"{folder.name}-{time.time_ns()}")
    return folder


def _run(spec: JobSpec, read: InputDigests) -> None:
    """Resume or begin an attempt, finish it, and make it the job's folder."""
    job = spec.job
    resumable = _resumable_folder(spec, read)
    work = resumable or _new_folder(job, read)
    Record(job, read).write(work, ATTEMPT)
    for leftover in (work / FAILED, *work.rglob(f".*{UNFINISHED_SUFFIX}")):
        leftover.unlink(missing_ok=True)
    may_restore = resumable is None and not spec.forced
    if may_restore and (kept_notes := backups.restore(job, read, spec.context, work)):
        write_document(work / _DONE, "notes", kept_notes)
        say(f"{job.id}: put back from the study's finished work, which DVC had not stored.")
    # Hashing large outputs takes a while, and a kill during it must not cost the stage.
    if not (work / _DONE).exists():
        _do_work(spec, read, work)
    (work / CHECKPOINT).unlink(missing_ok=True)
    # After a kill, the user's own files may stand among the outputs already.
    if (record := Record.find(work)) is None:
        made, inside = outputs(job, work)
        record = Record(
            job, read, made, read_document(work / _DONE, "notes") | {FOLDER_CONTENTS: inside}
        )
    replace(record, job=job).write(work)
    publish(job, work)
    backups.back_up(job)


def _do_work(spec: JobSpec, read: InputDigests, work: Path) -> None:
    """Run the stage in the folder `work`, and mark that as done with the notes for its record."""
    job = spec.job
    history = _history(job, {}) if job.stage in ("summary", "report") else {}
    task = Task(job, spec.context, work, history=history)
    seconds = round(_timed_stage(task), 1)
    notes: dict[str, Any] = {
        "seconds": seconds,
        "commit": spec.context.commit,
        "uncommitted": spec.context.uncommitted,
        "code": code_digest(),
        **_package_versions(),
        "peak_megabytes": peak_megabytes(),
    }
    if files := code_files(job, spec.context):
        notes[USER_FILES] = user_files.finished_list(work, files)
    if input_digests(job) != read:
        shutil.rmtree(work)
        raise CapswitchError(f"The inputs of {job.id} changed while it ran. Run again.")
    write_document(work / _DONE, "notes", task.notes | notes)
    say(f"{job.id}: done in {timedelta(seconds=round(seconds))}.")


def _history(job: Job, found: dict[str, Finished]) -> dict[str, Finished]:
    """Add all jobs that this one rests on to `found`, each after its own inputs, and return it."""
    for need in job.needs:
        if need not in found and (record := record_of(need)):
            _history(record.job, found)
            found[need] = Finished(record.job, record.notes)
    return found


def _timed_stage(task: Task) -> float:
    """Run the stage, and return the seconds that it took, with those of earlier attempts."""
    seconds_file = task.out / _SECONDS
    started = _working_time()
    earlier = 0.0
    with suppress(OSError, ValueError):
        earlier = float(seconds_file.read_text())
    try:
        if (processes := task.context.processes_of(task.job)) > 1:
            run_in_processes(task, processes)
        if processes == 1 or task.job.stage == "features":  # whose shards have still to be joined
            run_stage(task)
    except BaseException as error:
        with suppress(OSError):
            write_text(seconds_file, str(earlier + _working_time() - started))
            if not isinstance(error, Interrupted | KeyboardInterrupt):
                (task.out / FAILED).touch()
        raise
    return earlier + _working_time() - started


def _working_time() -> float:
    """Return the seconds of a clock that stands still while this process waits for a GPU."""
    return time.monotonic() - CLAIM.seconds_waited


def _package_versions() -> dict[str, str]:
    """Return the versions of those libraries that the stage has imported."""
    versions: dict[str, str] = {}
    for package in ("capswitch", "torch", "transformers", "pycocoevalcap"):
        if package in sys.modules:
            with suppress(PackageNotFoundError):
                versions[package] = version(package)
    return versions
