"""Backups, as hard links, of costly outputs that DVC has not seen yet.

`dvc exp run` begins with a forced checkout, which would wipe what a plain `snakemake` has trained
since the last `dvc repro`. Hard links keep those files alive, and take no room until then.
A queued experiment, which runs in a copy of the study, can also take the study's own outputs.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from capswitch.config.locations import study_folder
from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError
from capswitch.core.files import link_or_copy
from capswitch.provenance.records import InputDigests, Record
from capswitch.provenance.staleness import changed_user_files, changes, newly_computable
from capswitch.stages import CONCLUSIONS, COSTLY_STAGES
from capswitch.stages.shared.task import RESULTS, Context, Job

_BACKUPS = RESULTS / ".spares"


def _under_dvc() -> bool:
    return "DVC_STAGE" in os.environ


def _link_backup(job_id: str) -> None:
    shutil.rmtree(_BACKUPS / job_id, ignore_errors=True)
    with suppress(OSError):  # not every file system has hard links
        shutil.copytree(RESULTS / job_id, _BACKUPS / job_id, copy_function=os.link)


def back_up(job: Job) -> None:
    """Back up a costly job that has just finished, unless DVC is about to store it."""
    if job.stage in COSTLY_STAGES and not _under_dvc():
        _link_backup(job.id)


def renew(current_jobs: Iterable[str]) -> None:
    """Under DVC, keep the backups of these jobs from taking room.

    DVC replaces each linked file of a stage by a copy. The backup is then deleted, and is linked
    again in DVC's last stage, which holds no costly files.
    """
    if not _under_dvc():
        return
    for job_id in current_jobs:
        with suppress(OSError, CapswitchError):
            _renew_backup(job_id)


def _renew_backup(job_id: str) -> None:
    """Bring a costly job's backup in step with its folder, unless the two hold different work."""
    backup, folder = _BACKUPS / job_id, RESULTS / job_id
    backup_record = Record.find(backup)
    record = Record.find(folder)
    if record is None or record.job.stage not in COSTLY_STAGES:
        return
    if backup_record and backup_record.made != record.made:  # other work, which may be wanted again
        return
    if os.environ["DVC_STAGE"] == "report":
        _link_backup(job_id)
    elif backup_record and not all((backup / name).samefile(folder / name) for name in record.made):
        shutil.rmtree(backup)


def restore(job: Job, read: InputDigests, context: Context, into: Path) -> dict[str, Any] | None:
    """Under DVC, link finished work of this very job into a folder, and return its record's notes.

    Return None if there is no such work.
    """
    if not _under_dvc() or job.stage in CONCLUSIONS:
        return None
    study = study_folder()
    folders = [study / _BACKUPS / job.id]
    if study != Path.cwd():
        folders.append(study / job.folder)
    for folder in folders:
        record = Record.find(folder)
        if record and _is_current(record, job, read, context) and _is_intact(record, folder):
            for name in record.made:
                _link(folder / name, into / name)
            return record.notes
    return None


def _is_current(record: Record, job: Job, read: InputDigests, context: Context) -> bool:
    """Return whether the job would make what the record lists, from these inputs."""
    return not (
        changes(record, job, read)
        or changed_user_files(record, job, context, Digests())
        or newly_computable(record, context)
    )


def _is_intact(record: Record, folder: Path) -> bool:
    """Return whether the folder has all of the record's outputs, unaltered."""
    digests = Digests()
    paths = {folder / name: digest for name, digest in record.made.items()}
    return all(path.exists() and digests.of(path) == digest for path, digest in paths.items())


def _link(source: Path, target: Path) -> None:
    """Make a hard link to a file, or to each file of a folder."""
    if source.is_dir():
        shutil.copytree(source, target, copy_function=link_or_copy)
    else:
        target.unlink(missing_ok=True)
        link_or_copy(source, target)
