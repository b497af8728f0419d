"""Progress bars that stay readable in a log file."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(
    label: str, total: int | None, done: int = 0, unit: str = "step", hidden: bool = False
) -> "tqdm[Any]":
    """Return a bar that redraws twice a second on a terminal, and twice a minute in a log."""
    seconds = 0.5 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=seconds,
        maxinterval=2 * seconds,
        smoothing=0.05,
        dynamic_ncols=True,
        leave=False,
        disable=hidden,
    )


def say(message: str) -> None:
    """Print a line to stderr, without breaking a bar."""
    tqdm.write(message, file=sys.stderr)
