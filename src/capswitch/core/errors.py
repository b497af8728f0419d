"""The one exception type for faults that a user can put right."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class CapswitchError(Exception):
    """An error that names what is wrong and the remedy. Commands print it without a traceback."""


def some(names: Iterable[object], most: int = 5) -> str:
    """Return the first few names and a count of the rest, as in 'a, b and 3 more'."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or all of them if none is near."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def explain_os_error(error: OSError) -> str:
    """Return a message for the user, with the file and the remedy."""
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"{where}no room on the disk ({error.strerror}). Finished work and the last "
            "checkpoint are safe. Free some space, and run again."
        )
    return f"{where}{error.strerror}. Put that right, and run again."
