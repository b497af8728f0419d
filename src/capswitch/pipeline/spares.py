"""Second names for costly outputs that DVC has not seen yet.

`dvc exp run` begins with a forced checkout, which would wipe what a plain `snakemake` has trained
since the last `dvc repro`. Hard links keep those files alive, and take no room until then.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from capswitch.pipeline.digests import file_digest
from capswitch.pipeline.job import COSTLY_STAGES, RESULTS, Job
from capswitch.pipeline.records import Record

_SPARES = RESULTS / ".spares"


def _under_dvc() -> bool:
    return "DVC_STAGE" in os.environ


def keep_spare(job: Job) -> None:
    if job.stage in COSTLY_STAGES and not _under_dvc():
        shutil.rmtree(_SPARES / job.id, ignore_errors=True)
        with suppress(OSError):  # not every file system has hard links
            shutil.copytree(job.folder, _SPARES / job.id, copy_function=os.link)


def link_spare(job: Job, read: dict[str, str], into: Path) -> Record | None:
    """Under DVC, put back what this very job made from these very inputs, if there is a spare."""
    folder = _SPARES / job.id
    spare = Record.find(folder) if _under_dvc() else None
    if spare is None or (spare.job.recipe, spare.read) != (job.recipe, read):
        return None
    files = {folder / name: digest for name, digest in spare.made.items()}
    if not all(path.is_file() and file_digest(path) == files[path] for path in files):
        return None
    for path in files:
        (into / path.name).unlink(missing_ok=True)
        os.link(path, into / path.name)
    return spare
