"""Second names for costly outputs that DVC has not seen yet.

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
from capswitch.provenance.records import Read, Record
from capswitch.provenance.staleness import changed_user_files, changes
from capswitch.stages import COSTLY_STAGES
from capswitch.stages.shared.task import RESULTS, Context, Job

_BACKUPS = RESULTS / ".spares"


def _under_dvc() -> bool:
    return "DVC_STAGE" in os.environ


def _link(job_id: str) -> None:
    shutil.rmtree(_BACKUPS / job_id, ignore_errors=True)
    with suppress(OSError):  # not every file system has hard links
        shutil.copytree(RESULTS / job_id, _BACKUPS / job_id, copy_function=os.link)


def back_up(job: Job) -> None:
    if job.stage in COSTLY_STAGES and not _under_dvc():
        _link(job.id)


def renew(current: Iterable[str]) -> None:
    """DVC replaces each linked file of a stage by a copy, so that its backup takes room.

    Such a backup goes, and is linked again in DVC's last stage, which holds no costly files.
    """
    for job_id in current if _under_dvc() else ():
        kept, folder = _BACKUPS / job_id, RESULTS / job_id
        with suppress(OSError, CapswitchError):
            before, now = Record.find(kept), Record.find(folder)
            if (
                not now
                or now.job.stage not in COSTLY_STAGES
                or (before and before.made != now.made)
            ):
                continue
            if os.environ["DVC_STAGE"] == "report":
                _link(job_id)
            elif before and not all((kept / name).samefile(folder / name) for name in now.made):
                shutil.rmtree(kept)


def restore(job: Job, read: Read, context: Context, into: Path) -> dict[str, Any] | None:
    """Under DVC, put back what this very job made from these very inputs, and give its notes."""
    folder = _BACKUPS / job.id
    kept = Record.find(folder) if _under_dvc() else None
    if kept is None or changes(kept, job, read):
        return None
    if changed_user_files(kept, job, context, Digests()):
        return None
    files = {folder / name: digest for name, digest in kept.made.items()}
    if not all(path.is_file() and file_digest(path) == files[path] for path in files):
        return None
    for path in files:
        (into / path.name).unlink(missing_ok=True)
        os.link(path, into / path.name)
    return kept.notes
