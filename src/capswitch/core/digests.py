"""Digests of values, files and folders."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from capswitch.core.files import write_json

_CACHE = Path(".capswitch/digests.json")
# A file this new could change again without its times changing.
_SETTLED_NS = 2_000_000_000


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def visible_files(root: Path) -> Iterator[str]:
    """Yield the files under a folder, also through links, as './name' or 'subfolder/name'."""
    return _visible_files(root, Path(), [root.resolve()])


def _visible_files(root: Path, inside: Path, entered: list[Path]) -> Iterator[str]:
    """`entered` holds the real path of each folder on the way here."""
    _, subfolders, files = next(os.walk(root / inside), ("", [], []))
    # An LMDB's lock changes when it is read.
    yield from (f"{inside}/{n}" for n in files if not n.startswith(".") and n != "lock.mdb")
    for name in subfolders:
        target = (root / inside / name).resolve()
        is_loop = any(folder.is_relative_to(target) for folder in entered)
        if not name.startswith(".") and not is_loop:
            yield from _visible_files(root, inside / name, [*entered, target])


class Digests:
    """Reads a file again only when its size or its times have changed."""

    def __init__(self) -> None:
        self.known: dict[str, Any] = {}
        self.changed = False
        with suppress(OSError, ValueError, TypeError, RecursionError):
            self.known = {**json.loads(_CACHE.read_bytes())}

    def of(self, path: Path) -> str:
        """A file by its content; a folder by its visible files' names and contents."""
        return self.files(path, visible_files(path)) if path.is_dir() else self.file(str(path))

    def files(self, root: Path, names: Iterable[str]) -> str:
        return digest_of({name: self.file(f"{root}/{name}") for name in names})

    def file(self, path: str) -> str:
        status = os.stat(path)
        signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        match self.known.get(path):
            case [stored, str(digest)] if stored == signature and len(digest) == 16:
                return digest
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        digest = file_digest(path)
        if settled:
            self.known[path], self.changed = [signature, digest], True
        return digest

    def save(self) -> None:
        if self.changed:
            with suppress(OSError):  # only a cache: a full disk must not stop us here
                write_json(_CACHE, self.known, indent=None)
