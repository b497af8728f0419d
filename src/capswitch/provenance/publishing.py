"""Replace a job's folder whole, and keep whatever a user has put into it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from capswitch.core.digests import Digests, file_digest, visible_files
from capswitch.core.errors import CapswitchError
from capswitch.core.files import link_or_copy, write_bytes
from capswitch.provenance import user_files
from capswitch.provenance.records import FOLDER_CONTENTS, RECORD, Record
from capswitch.stages.shared.task import RESULTS, Job

# Files in a job's folder that are neither its outputs nor the user's.
_MARKERS = (".stamp", ".snakemake_timestamp", ".done", ".seconds", ".attempt.json", user_files.LOG)


def outputs(job: Job, work: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return a digest of each file and folder that the job made, and each such folder's files."""
    digests = Digests()
    made, folder_contents = {}, {}
    for path in sorted(work.iterdir()):
        if path.name.startswith(".") or path.name == RECORD:
            continue
        made[path.name] = digests.of(path) if path.is_dir() else file_digest(path)
        # A data set's list would be long, and any file in it is data.
        if path.is_dir() and job.stage != "data":
            folder_contents[path.name] = sorted(visible_files(path))
    return made, folder_contents


def publish(job: Job, work: Path) -> None:
    """Make the finished `work` the job's folder. The old one stays until then."""
    for name in job.copies:
        write_bytes(RESULTS / name, (work / name).read_bytes())
    _carry_over_user_files(job.folder, work)
    replaced = job.unfinished / "replaced"
    shutil.rmtree(replaced, ignore_errors=True)
    job.folder.parent.mkdir(parents=True, exist_ok=True)
    if job.folder.exists():
        job.folder.rename(replaced)
    work.rename(job.folder)
    for name in _MARKERS:
        (job.folder / name).unlink(missing_ok=True)
    shutil.rmtree(job.unfinished)


def withdraw(folder: Path) -> None:
    """Delete what the folder's job has made. The folder stays, as DVC expects every output."""
    folder.mkdir(parents=True, exist_ok=True)
    generated = set(_files_and_links(folder)) - set(_files_of_user(folder))
    # The record goes last: after a kill, it still tells the job's files from the user's.
    for path in sorted(generated, key=lambda path: path.name == RECORD):
        path.unlink()
    for subfolder in sorted({path.parent for path in generated} - {folder}, reverse=True):
        with suppress(OSError):  # it still holds a user's file
            subfolder.rmdir()


def _carry_over_user_files(folder: Path, work: Path) -> None:
    """Link the user's files from a job's folder into its successor, where the name is free."""
    for path in _files_of_user(folder):
        copy = work / path.relative_to(folder)
        if os.path.lexists(copy):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(path, copy)


def _files_and_links(folder: Path) -> Iterator[Path]:
    """Yield every file below the folder, and every link to a folder, which is not followed."""
    for parent, subfolders, files in os.walk(folder):
        links = [name for name in subfolders if Path(parent, name).is_symlink()]
        for name in (*files, *links):
            yield Path(parent, name)


def _files_of_user(folder: Path) -> list[Path]:
    """Return the files that the folder's record does not account for. In doubt, a file counts."""
    generated = _recorded_names(folder)
    found = []
    for path in _files_and_links(folder):
        relative = path.relative_to(folder)
        is_output = relative.as_posix() in generated or relative.parts[0] in generated
        if not is_output and relative.as_posix() not in (RECORD, *_MARKERS):
            found.append(path)
    return found


def _recorded_names(folder: Path) -> set[str]:
    """Return the relative paths of the files, and of the whole subfolders, that its job made."""
    names = {"files"} if folder == RESULTS / "data" else set()
    record = None
    with suppress(CapswitchError):  # a damaged record accounts for nothing
        record = Record.find(folder)
    if record is None:
        return names
    for name, digest in record.made.items():
        contents = record.notes.get(FOLDER_CONTENTS, {}).get(name)
        if contents is not None:
            names.update(os.path.normpath(f"{name}/{file}") for file in contents)
        elif not (folder / name).is_dir() or Digests().of(folder / name) == digest:
            names.add(name)
    return names
