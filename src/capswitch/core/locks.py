"""Locks that the system releases when their process ends, however it ends."""

import fcntl
from pathlib import Path
from typing import IO


def acquire(path: Path, *, wait: bool) -> IO[str] | None:
    """Return a file that holds the lock until it is closed, or None if another process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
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
