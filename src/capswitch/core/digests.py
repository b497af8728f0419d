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
    """Return 16 hex digits for a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path | str) -> str:
    """Return 16 hex digits for a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def visible_files(root: Path) -> Iterator[str]:
    """Yield the files under a folder, also through links, as './name' or 'subfolder/name'."""
    return _visible_files(root, Path(), [root.resolve()])


def _visible_files(root: Path, relative: Path, ancestors: list[Path]) -> Iterator[str]:
    """Yield the files under root/relative. `ancestors` are the real paths of the way there."""
    _, subfolders, files = next(os.walk(root / relative), ("", [], []))
    for name in files:
        if not name.startswith(".") and name != "lock.mdb":  # reading an LMDB changes its lock
            yield f"{relative}/{name}"
    for name in subfolders:
        target = (root / relative / name).resolve()
        is_loop = any(folder.is_relative_to(target) for folder in ancestors)
        if not name.startswith(".") and not is_loop:
            yield from _visible_files(root, relative / name, [*ancestors, target])


class Digests:
    """A cache of files' digests. It reads a file again only if its size or times have changed."""

    def __init__(self) -> None:
        self.known: dict[str, Any] = {}  # by path: [size, mtime, ctime], and the digest
        self.changed = False
        with suppress(OSError, ValueError, TypeError, RecursionError):
            self.known = {**json.loads(_CACHE.read_bytes())}

    def of(self, path: Path) -> str:
        """Return the digest of a file, or of the names and contents of a folder's files."""
        return self.files(path, visible_files(path)) if path.is_dir() else self.file(str(path))

    def files(self, root: Path, names: Iterable[str]) -> str:
        """Return one digest for these files under `root`, with their names."""
        return digest_of({name: self.file(f"{root}/{name}") for name in names})

    def file(self, path: str) -> str:
        """Return a file's digest, from the cache if the file is unchanged."""
        status = os.stat(path)
        signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        match self.known.get(path):
            case [stored, str(digest)] if stored == signature and len(digest) == 16:
                return digest
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        digest = file_digest(path)
        if settled:
            self.known[path] = [signature, digest]
            self.changed = True
        return digest

    def save(self) -> None:
        """Write the cache to disk, if it has new entries."""
        if self.changed:
            with suppress(OSError):  # only a cache: a full disk must not stop us here
                write_json(_CACHE, self.known, indent=None)
