"""When a long job saves its state: at intervals, and when it is asked to stop."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Interrupted(Exception):
    """The job was asked to stop, and has saved its state."""


class SavePoints:
    """A context in which a stop signal waits for the next `offer`, so that the job saves first."""

    def __init__(self, every_seconds: float, agree: Callable[[bool], bool] = bool) -> None:
        self.every_seconds = every_seconds
        self.agree = agree  # whether any process is stopping: all must stop at the same step
        self.saved_at = time.monotonic()
        self.stopping = False
        self.former_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for stop in STOP_SIGNALS:
                self.former_handlers[stop] = signal.signal(stop, self._request_stop)
        return self

    def __exit__(self, *_: object) -> None:
        for stop, handler in self.former_handlers.items():
            signal.signal(stop, handler)

    def _request_stop(self, _signal: int, _frame: FrameType | None) -> None:
        self.stopping = True

    def offer(self, save: Callable[[], None], *, force: bool = False) -> None:
        """Save if it is time, and raise `Interrupted` after a stop signal.

        Call it wherever the job's state is consistent.
        """
        stopping = self.agree(self.stopping)
        if force or stopping or time.monotonic() - self.saved_at >= self.every_seconds:
            save()
            self.saved_at = time.monotonic()
        if stopping:
            raise Interrupted
