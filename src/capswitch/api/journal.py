"""The journal of `capswitch caption`: each caption so far, from which the outputs are made.

It is a hidden folder. For each set of settings it has a document, DIGEST.json, and for each shard
a part, DIGEST-1of4.jsonl, which gains a line with every batch.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from capswitch.api.batches import Shard
from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document

_KIND = "caption settings"


class Entry(NamedTuple):
    """What one version of one file was given."""

    name: str  # the file's path: from the journal's parent if it lies below that, or else absolute
    stamp: str
    captions: list[str]


class Journal:
    """One output's journal. Any number of shards read it, and each adds to its own part."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._root = os.path.join(folder.parent, "")
        self._part: IO[str]

    def name_of(self, file: Path) -> str:
        """Return the file's name in the journal, which holds if both are moved together."""
        # Only the folder is resolved: a link's sidecar belongs beside the link.
        return os.path.join(os.path.realpath(file.parent), file.name).removeprefix(self._root)

    def path_of(self, name: str) -> Path:
        return self.folder.parent / name

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from joining, and from writing the output."""
        lock = locks.acquire(self.folder / "lock", wait=True)
        assert lock
        with lock:
            yield

    @contextmanager
    def adding(self, settings: Mapping[str, Any], shard: Shard) -> Iterator[None]:
        """Open this shard's part for `add`.

        Other processes may be at work only if they are other shards of the same command.
        """
        digest = digest_of(settings)
        path = self.folder / f"{digest}-{shard.number}of{shard.total}.jsonl"
        with self.locked():
            fellows = set(self.folder.glob(f"{digest}-*of{shard.total}.jsonl"))
            is_busy = any(map(locks.is_held, set(self.folder.glob("*.jsonl")) - fellows))
            write_document(self.folder / f"{digest}.json", _KIND, settings)
            part = None if is_busy else locks.acquire(path, wait=False)
            if part is None:
                raise CapswitchError(
                    f"Another `capswitch caption` is writing these captions ({self.folder} is in "
                    "use). Wait for it, or give each process the same options and its own --shard."
                )
        with part as self._part:
            yield

    def add(self, entries: Sequence[Entry]) -> None:
        """Save a batch: whole, or not at all."""
        # The line end comes first, which closes any line that a kill has cut short.
        self._part.write(f"\n{json.dumps(entries)}")
        self._part.flush()
        os.fsync(self._part.fileno())

    def other_settings(self, settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Return, by digest, all settings but these that have a part."""
        digests = {path.name.partition("-")[0] for path in self.folder.glob("*.jsonl")}
        others = sorted(digests - {digest_of(settings)})
        return {digest: read_document(self.folder / f"{digest}.json", _KIND) for digest in others}

    def entries(self, digest: str = "*") -> Iterator[Entry]:
        """Yield what was saved with these settings, or with any."""
        for path in sorted(self.folder.glob(f"{digest}-*.jsonl")):
            with path.open("rb") as lines:
                for line in lines:
                    try:
                        batch = json.loads(line)
                    except ValueError:  # it was cut short, or is being written
                        continue
                    yield from (Entry(*fields) for fields in batch)

    def captioned(self, stamps: Mapping[str, str]) -> set[str]:
        """Return those of the names whose files, with these stamps, have their captions."""
        return {entry.name for entry in self.entries() if entry.stamp == stamps.get(entry.name)}

    def forget(self, digest: str) -> None:
        """Delete all that was saved with these settings."""
        for path in [*self.folder.glob(f"{digest}-*.jsonl"), self.folder / f"{digest}.json"]:
            path.unlink(missing_ok=True)
