"""Read the next batch in a thread, while this one is computed."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class ReadAhead(Generic[Key, Value]):
    """Calls `read` early. It must depend on its key alone, and draw no shared random numbers."""

    def __init__(self, read: Callable[[Key], Value]) -> None:
        self.read = read
        self._thread = ThreadPoolExecutor(1, "read-ahead")
        self._early: tuple[Key, Future[Value]] | None = None

    def get(self, key: Key, next_key: Key | None) -> Value:
        """Return `read(key)`, and start on `next_key`, whose error waits until it is asked for."""
        early, self._early = self._early, None
        value = early[1].result() if early and early[0] == key else self.read(key)
        if next_key is not None:
            self._early = (next_key, self._thread.submit(self.read, next_key))
        return value
