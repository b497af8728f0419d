"""Digests of values, files and folders."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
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


def _is_incidental(name: str) -> bool:
    return name.startswith(".") or name == "lock.mdb"  # which changes when an LMDB is read


class Digests:
    """Reads a file again only when its size or its times have changed."""

    def __init__(self) -> None:
        self.known: dict[str, list[Any]] = {}
        self.changed = False
        with suppress(OSError, ValueError):
            self.known = json.loads(_CACHE.read_bytes())

    def of(self, path: Path) -> str:
        """A file by its content; a folder by its visible files' names and contents."""
        if not path.is_dir():
            return self.file(str(path))
        names: list[str] = []
        for folder, subfolders, files in os.walk(path):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            inside = Path(folder).relative_to(path).as_posix()
            names += (f"{inside}/{name}" for name in files if not _is_incidental(name))
        return self.files(path, names)

    def files(self, root: Path, names: Iterable[str]) -> str:
        return digest_of({name: self.file(f"{root}/{name}") for name in names})

    def file(self, path: str) -> str:
        status = os.stat(path)
        signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if self.known.get(path, [None])[0] == signature:
            return str(self.known[path][1])
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        digest = file_digest(path)
        if settled:
            self.known[path], self.changed = [signature, digest], True
        return digest

    def save(self) -> None:
        if self.changed:
            with suppress(OSError):  # only a cache: a full disk must not stop us here
                write_json(_CACHE, self.known, indent=None)
