"""Carry out one order: reuse what is there, or run the step and publish its outputs whole."""

import shutil
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from capswitch.errors import CapswitchError, some
from capswitch.files import (
    UNFINISHED_SUFFIX,
    read_document,
    write_bytes,
    write_document,
    write_text,
)
from capswitch.interrupts import Interrupted
from capswitch.pipeline import locks
from capswitch.pipeline.digests import Digests, digest_of, file_digest
from capswitch.pipeline.job import COSTLY_STAGES, RESULTS, Job, Task
from capswitch.pipeline.launcher import run_members
from capswitch.pipeline.machine import peak_megabytes
from capswitch.pipeline.orders import Order
from capswitch.pipeline.records import RECORD, Record
from capswitch.pipeline.source_code import code_digests
from capswitch.pipeline.spares import keep_spare, link_spare
from capswitch.progress import say
from capswitch.tables import load_entry
from capswitch.training.files import CHECKPOINT

FAILED = ".failed"
_SECONDS = ".seconds"
_DONE = ".done"


def carry_out(order: Order) -> None:
    job = order.job
    lock = locks.acquire(job.lock, wait=False)
    if lock is None:
        say(f"{job.id}: waiting for an earlier process that is still working on it.")
        lock = locks.acquire(job.lock, wait=True)
    try:
        before = Record.find(job.folder)
        if before and order.kept:
            before.write(job.folder)
            say(f"{job.id}: pinned, so kept as it is.")
        elif before and not order.forced and _still_holds(before, job):
            replace(before, job=job).write(job.folder)
            say(f"{job.id}: its parameters, code and inputs are the same, so its outputs stay.")
        else:
            _run(order)
    finally:
        if lock:
            lock.close()


def _still_holds(before: Record, job: Job) -> bool:
    same = before.job.recipe == job.recipe and before.read == _inputs(job)
    return same and before.is_whole(Digests())


def _inputs(job: Job) -> dict[str, str]:
    records = {}
    for need in job.needs.values():
        record = Record.find(RESULTS / need.job)
        if record is None or record.job.fingerprint != need.fingerprint:
            raise CapswitchError(f"{RESULTS / need.job} changed during the run. Run again.")
        records[need.job] = record
    for record in records.values():
        _require_own_inputs(record, records)
    return {role: records[need.job].digest(need) for role, need in job.needs.items()}


def _require_own_inputs(record: Record, others: dict[str, Record]) -> None:
    """A pin can outlast the features or the CE model that its model was trained from."""
    for role, need in record.job.needs.items():
        now = others.get(need.job)
        if now and now.job.stage in COSTLY_STAGES and now.digest(need) != record.read[role]:
            raise CapswitchError(
                f"{record.job.folder} was made from an earlier {now.job.folder}. Restore that "
                "folder, or remove the pin from params.yaml to train again."
            )


def _run(order: Order) -> None:
    job, read = order.job, _inputs(order.job)
    if edited := {module for module, _ in code_digests(job.entries).items() - job.code.items()}:
        raise CapswitchError(f"{some(sorted(edited))} changed during the run. Run again.")
    # Named for the fingerprint and the inputs, so no other job's checkpoint is ever resumed.
    work = job.unfinished / f"{job.fingerprint}-{digest_of(read)}"
    work.mkdir(parents=True, exist_ok=True)
    for leftover in (work / FAILED, *work.rglob(f".*{UNFINISHED_SUFFIX}")):
        leftover.unlink(missing_ok=True)
    if not order.forced and not any(work.iterdir()) and (spare := link_spare(job, read, work)):
        write_document(work / _DONE, "notes", spare.notes)
        say(f"{job.id}: put back as it was before DVC's checkout.")
    # Hashing large outputs takes a while, and a kill during it must not cost the step.
    if not (work / _DONE).exists():
        task = Task(job, order.context, work)
        seconds = round(_timed_step(task), 1)
        notes = {"seconds": seconds, "commit": order.context.commit, **_versions()}
        notes["peak_megabytes"] = peak_megabytes()
        if _inputs(job) != read:
            shutil.rmtree(work)
            raise CapswitchError(f"The inputs of {job.id} changed while it ran. Run again.")
        write_document(work / _DONE, "notes", task.notes | notes)
        say(f"{job.id}: done in {timedelta(seconds=round(seconds))}.")
    notes = read_document(work / _DONE, "notes")
    (work / CHECKPOINT).unlink(missing_ok=True)
    Record(job, _outputs(work), read, notes).write(work)
    _publish(job, work)
    keep_spare(job)


def _timed_step(task: Task) -> float:
    """Run the step, and return the seconds that it took, with those of earlier attempts."""
    tally, started = task.out / _SECONDS, time.monotonic()
    earlier = float(tally.read_text()) if tally.exists() else 0.0
    try:
        if (processes := task.context.processes_of(task.job)) > 1:
            run_members(task, processes)
        if processes == 1 or task.job.stage == "features":  # whose shards have still to be joined
            load_entry(task.job.entries[0])(task)
    except BaseException as error:
        with suppress(OSError):
            write_text(tally, str(earlier + time.monotonic() - started))
            if not isinstance(error, Interrupted | KeyboardInterrupt):
                (task.out / FAILED).touch()
        raise
    return earlier + time.monotonic() - started


def _outputs(work: Path) -> dict[str, str]:
    digests = Digests()
    return {
        path.name: digests.of(path) if path.is_dir() else file_digest(path)
        for path in sorted(work.iterdir())
        if not path.name.startswith(".") and path.name != RECORD and path.suffix != ".stamp"
    }


def _publish(job: Job, work: Path) -> None:
    """What was there stays until its successor is whole."""
    for name in job.copies:
        write_bytes(RESULTS / name, (work / name).read_bytes())
    replaced = job.unfinished / "replaced"
    shutil.rmtree(replaced, ignore_errors=True)
    job.folder.parent.mkdir(parents=True, exist_ok=True)
    if job.folder.exists():
        job.folder.rename(replaced)
    work.rename(job.folder)
    for name in (_DONE, _SECONDS):
        (job.folder / name).unlink(missing_ok=True)
    shutil.rmtree(job.unfinished)


def _versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    for package in ("capswitch", "torch", "transformers", "pycocoevalcap"):
        if package in sys.modules:
            with suppress(PackageNotFoundError):
                versions[package] = version(package)
    return versions
