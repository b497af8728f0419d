"""Locks that the system releases when their process ends, however it ends."""

import fcntl
import os
from pathlib import Path
from typing import IO


def acquire(path: Path, *, wait: bool) -> IO[str] | None:
    """Return a file that holds the lock until it is closed, or None if another process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _locked(path.open("a"), wait)


def acquire_public(path: Path, *, wait: bool) -> IO[str] | None:
    """As `acquire`, for a local file that any user may have made. It is only opened to read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)  # whatever the umask
    except FileExistsError:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    return _locked(os.fdopen(descriptor), wait)


def _locked(file: IO[str], wait: bool) -> IO[str] | None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        file.close()
        return None
    except OSError:
        pass  # some cluster file systems have no locks, and work must go on there
    return file


def is_held(path: Path) -> bool:
    """Return whether another process holds the lock."""
    file = acquire(path, wait=False)
    if file:
        file.close()
    return file is None
