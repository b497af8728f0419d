"""The files that a job's plug-ins and retriever read, and whether they still hold the same.

A job lists them as it opens them, in a log that outlives a kill and that all its processes share.
The finished list goes into its record.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from capswitch.config.locations import study_folder
from capswitch.core import user_code
from capswitch.core.digests import Digests, digest_of
from capswitch.core.files import read_document
from capswitch.core.user_code import FileUse, is_inside
from capswitch.stages.shared.task import RESULTS, SCRATCH, Task

LOG = ".user_files"  # in a job's unfinished folder
STUDY = "study"  # the origin of paths that are relative to the study's folder
_NOT_A_FILE = "not a file"  # the digest of a folder or a device
# What capswitch and its tools write into a study.
_GENERATED = (RESULTS, SCRATCH, "logs", "mlruns", "mlflow.db", "dvc.lock")

# The Python file of each plug-in's component that a job runs, and of its retriever.
CodeFiles = Mapping[str, Path]


class UserFile(TypedDict):
    """A file that user code read, as a record stores it."""

    origin: str  # STUDY, or a key of CodeFiles for the folder of that file
    path: str  # relative to the origin, so that it survives a move
    absolute: NotRequired[str]  # for a file outside the origin, which may or may not move with it
    pattern: NotRequired[str]  # for a folder, of the names that were listed in it
    digest: str | None  # None for a file that was looked for and was not there


class _Line(NamedTuple):
    """A line of the log."""

    action: str  # read, write or update
    place: str  # relative to the study, however the user's code spelt it
    entry: UserFile


class _Log:
    """Appends a line of JSON for each file, at its first use."""

    def __init__(self, task: Task, code_files: CodeFiles) -> None:
        self.path = (task.out / LOG).absolute()
        self.code_files = code_files
        self.pictures = _pictures(task)
        self.digests = Digests()
        self.logged: set[FileUse] = set()

    def add(self, use: FileUse) -> None:
        if use in self.logged:
            return
        self.logged.add(use)
        if os.path.abspath(use.path) in self.pictures:
            return
        if line := _describe(use, self.code_files, self.digests):
            with self.path.open("a") as log:
                # The first newline ends any line that a full disk has cut short.
                log.write(f"\n{json.dumps(line)}\n")


@contextmanager
def logging_uses(task: Task, code_files: CodeFiles) -> Iterator[None]:
    """Log what the job's plug-ins used as they were loaded, and what user code uses meanwhile."""
    if not code_files:
        yield
        return
    log = _Log(task, code_files)
    for use in _uses_at_load(code_files):
        log.add(use)
    user_code.listeners.append(log.add)
    try:
        yield
    finally:
        user_code.listeners.remove(log.add)
    log.digests.save()


def read_at_load(code_files: CodeFiles) -> list[UserFile]:
    """Return the files that these plug-ins read as they were loaded."""
    digests = Digests()
    lines = [_describe(use, code_files, digests) for use in _uses_at_load(code_files)]
    return _inputs([line for line in lines if line])


def logged(folder: Path) -> list[UserFile]:
    """Return the files that the unfinished work in this folder rests on."""
    return _inputs(_read_log(folder))


def finished_list(folder: Path, code_files: CodeFiles) -> list[UserFile]:
    """Return the logged files, less those that the job turns out to have changed or removed."""
    lines = _read_log(folder)
    digests = Digests()
    for action, place, entry in list(lines):
        found = _present_digests(entry, code_files, digests) if action != "write" else []
        was_removed = action == "read" and entry["digest"] and not found
        was_updated = action == "update" and found != [entry["digest"]]
        if was_removed or was_updated:
            lines.append(_Line("write", place, entry))
    return _inputs(lines)


def changed(files: Iterable[UserFile], code_files: CodeFiles, digests: Digests) -> list[str]:
    """Return the names of the files that have changed, appeared or disappeared."""
    names = []
    for entry in files:
        expected = [entry["digest"]] if entry["digest"] else []
        if _present_digests(entry, code_files, digests) != expected:
            names.append(os.path.join(entry["path"], entry.get("pattern", "")).rstrip("/"))
    return names


def present_digest(files: Iterable[UserFile], code_files: CodeFiles, digests: Digests) -> str:
    """Return one digest of what these files hold now."""
    return digest_of([_present_digests(entry, code_files, digests) for entry in files])


def _uses_at_load(code_files: CodeFiles) -> set[FileUse]:
    return {use for file in code_files.values() for use in user_code.uses_at_load(str(file))}


def _pictures(task: Task) -> set[str]:
    """Return the study's own pictures, which count through its corpus wherever they lie."""
    if not task.has("images") or task.context.image_root is None:
        return set()
    images = read_document(task.file("images"), "images")["images"].values()
    return {os.path.abspath(f"{task.context.image_root}/{image['file']}") for image in images}


def _describe(use: FileUse, code_files: CodeFiles, digests: Digests) -> _Line | None:
    """Return where the file is and what it holds, or None for one that is no input."""
    path = os.path.abspath(use.path)
    if _is_generated(path):
        return None
    entry = _locate(use.path, code_files)
    if use.pattern:
        entry["pattern"] = use.pattern
    if use.action != "write":
        entry["digest"] = _digest(path, use.pattern, digests)
    if entry["digest"] == _NOT_A_FILE:
        return None
    return _Line(use.action, os.path.relpath(path), entry)


def _locate(path: str, code_files: CodeFiles) -> UserFile:
    """Return an entry, with no digest yet, that is relative to the nearest origin."""
    if not os.path.isabs(path):
        return UserFile(origin=STUDY, path=os.path.normpath(path), digest=None)
    path = os.path.abspath(path)
    origins = [(name, file.parent) for name, file in code_files.items()]
    origins += [(STUDY, Path.cwd()), (STUDY, study_folder())]
    deepest_first = sorted(origins, key=lambda origin: -len(os.path.abspath(origin[1])))
    for name, folder in deepest_first:
        for spelling in (os.path.abspath(folder), os.path.realpath(folder)):
            if is_inside(path, spelling):
                return UserFile(origin=name, path=os.path.relpath(path, spelling), digest=None)
    name, folder = origins[0]
    return UserFile(origin=name, path=os.path.relpath(path, folder), absolute=path, digest=None)


def _present_digests(entry: UserFile, code_files: CodeFiles, digests: Digests) -> list[str]:
    """Return the distinct digests at the places that the entry can mean, where a file is."""
    code_file = code_files.get(entry["origin"])
    path = os.path.abspath(code_file.parent / entry["path"] if code_file else entry["path"])
    if not os.path.exists(path):  # DVC's copy for a queued experiment has only what Git tracks
        path = os.path.abspath(study_folder() / os.path.relpath(path))
    places = {path, entry.get("absolute", path)}
    found = {_digest(place, entry.get("pattern", ""), digests) for place in places}
    return sorted(digest for digest in found if digest)


def _digest(path: str, pattern: str, digests: Digests) -> str | None:
    """Return a digest of the file, or of the names that match in the folder; None if absent."""
    if pattern:
        names = sorted(_listed_names(Path(path), pattern))
        return digest_of(names) if names else None
    if not os.path.isfile(path):
        return _NOT_A_FILE if os.path.exists(path) else None
    try:
        return digests.file(path)
    except OSError:  # the user's code meets the same fault, and may go on without the file
        return None


def _listed_names(folder: Path, pattern: str) -> Iterator[str]:
    """Yield the matching names in the folder, less hidden ones and those that we write."""
    for path in folder.glob(pattern):
        name = os.path.relpath(path, folder)
        is_hidden = any(part.startswith(".") for part in Path(name).parts)
        if not is_hidden and not _is_generated(str(path)):
            yield name


def _is_generated(path: str) -> bool:
    """Return whether Python, capswitch or one of its tools writes this file."""
    if "__pycache__" in path:
        return True
    return any(is_inside(path, os.path.abspath(name)) for name in _GENERATED)


def _read_log(folder: Path) -> list[_Line]:
    lines = []
    if (folder / LOG).exists():
        for line in (folder / LOG).read_bytes().splitlines():
            with suppress(ValueError):  # an empty line, or one that was cut short
                lines.append(_Line(*json.loads(line)))
    return lines


def _inputs(lines: list[_Line]) -> list[UserFile]:
    """Return each file that was used and never written, once and in a fixed order."""
    written = {line.place for line in lines if line.action == "write"}
    entries = [line.entry for line in lines if line.place not in written]
    unique = {json.dumps(entry, sort_keys=True): entry for entry in entries}
    return [unique[key] for key in sorted(unique)]
