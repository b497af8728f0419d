"""Replace a job's folder whole, and keep whatever a user has put into it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from capswitch.core.digests import Digests, file_digest, visible_files
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_bytes
from capswitch.provenance import user_files
from capswitch.provenance.records import INSIDE, RECORD, Record
from capswitch.stages.shared.task import RESULTS, Job

_BOOKKEEPING = (
    *(RECORD, ".stamp", ".snakemake_timestamp"),
    *(".done", ".seconds", ".attempt.json", user_files.LOG),
)


def outputs(job: Job, work: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """A digest of each file and folder that the job has made, and the files in those folders."""
    paths = [n for n in sorted(work.iterdir()) if not n.name.startswith(".") and n.name != RECORD]
    digests = Digests()
    made = {path.name: digests.of(path) if path.is_dir() else file_digest(path) for path in paths}
    # A data set's list would be long, and any file in it is data.
    listed = [path for path in paths if path.is_dir() and job.stage != "data"]
    return made, {path.name: sorted(visible_files(path)) for path in listed}


def publish(job: Job, work: Path) -> None:
    """What was there stays until its successor is whole."""
    for name in job.copies:
        write_bytes(RESULTS / name, (work / name).read_bytes())
    for path in _foreign(job.folder):
        if not os.path.lexists(copy := work / path.relative_to(job.folder)):
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(path, copy, follow_symlinks=False)
            except OSError:  # not every file system has hard links
                shutil.copy2(path, copy, follow_symlinks=False)
    replaced = job.unfinished / "replaced"
    shutil.rmtree(replaced, ignore_errors=True)
    job.folder.parent.mkdir(parents=True, exist_ok=True)
    if job.folder.exists():
        job.folder.rename(replaced)
    work.rename(job.folder)
    for name in _BOOKKEEPING[1:]:
        (job.folder / name).unlink(missing_ok=True)
    shutil.rmtree(job.unfinished)


def withdraw(folder: Path) -> None:
    """Delete what its job has made. The folder stays, as DVC expects every output."""
    folder.mkdir(parents=True, exist_ok=True)
    ours = set(_files(folder)) - set(_foreign(folder))
    for path in sorted(ours, key=lambda path: path.name == RECORD):
        path.unlink()
    for inner in sorted({path.parent for path in ours} - {folder}, reverse=True):
        with suppress(OSError):
            inner.rmdir()


def _files(folder: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(folder):
        links = (name for name in folders if Path(place, name).is_symlink())
        yield from (Path(place, name) for name in (*files, *links))


def _foreign(folder: Path) -> list[Path]:
    """The files that its record does not account for. In doubt, a file is the user's."""
    record, ours = None, {"files"} if folder == RESULTS / "data" else set()
    with suppress(CapswitchError):
        record = Record.find(folder)
    for name, digest in record.made.items() if record else ():
        inside = record.notes.get(INSIDE, {}).get(name) if record else None
        if inside is not None:
            ours |= {os.path.normpath(f"{name}/{file}") for file in inside}
        elif not (folder / name).is_dir() or Digests().of(folder / name) == digest:
            ours.add(name)
    return [
        path
        for path in _files(folder)
        if ours.isdisjoint([(own := path.relative_to(folder)).as_posix(), own.parts[0]])
        and own.as_posix() not in _BOOKKEEPING
    ]
