"""Backups, as hard links, of costly outputs that DVC has not seen yet.

`dvc exp run` begins with a forced checkout, which would wipe what a plain `snakemake` has trained
since the last `dvc repro`. Hard links keep those files alive, and take no room until then.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from capswitch.core.digests import Digests, file_digest
from capswitch.core.errors import CapswitchError
from capswitch.provenance.records import InputDigests, Record
from capswitch.provenance.staleness import changed_user_files, changes
from capswitch.stages import COSTLY_STAGES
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
    """Under DVC, link the job's backup into a folder and return its record's notes.

    Return None unless the backup is intact, and was made by this very job from these very inputs.
    """
    if not _under_dvc():
        return None
    backup = _BACKUPS / job.id
    record = Record.find(backup)
    if record is None or changes(record, job, read):
        return None
    if changed_user_files(record, job, context, Digests()):
        return None
    for name, digest in record.made.items():
        if not (backup / name).is_file() or file_digest(backup / name) != digest:
            return None
    for name in record.made:
        (into / name).unlink(missing_ok=True)
        os.link(backup / name, into / name)
    return record.notes
