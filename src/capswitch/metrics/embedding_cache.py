"""Vectors that are dear to compute, kept under a digest of what they stand for."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.core.progress import progress_bar
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.images import is_rescaled

Item = TypeVar("Item")
_BATCH_SIZE = 32
_SHARD_SIZE = 256


def key_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def picture_key(path: Path, prefix: bytes = b"") -> str:
    """Return the key of a picture's file."""
    if is_rescaled(path):  # a cache may hold what the same bytes gave when they were read as black
        prefix += b"rescaled"
    return key_of(prefix + path.read_bytes())


class EmbeddingCache:
    """Files are only ever added, and each is whole, so jobs can share the folder without locks."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.vectors: dict[str, Tensor] = {}
        self.seen: set[Path] = set()

    def get(
        self, items: Mapping[str, Item], embed: Callable[[Sequence[Item]], Tensor], label: str
    ) -> dict[str, Tensor]:
        """All known vectors by key, after embedding those of `items` that were missing."""
        if missing := self._missing(items):
            with progress_bar(label, len(missing), unit="item") as bar:
                while missing:
                    keys = missing[:_SHARD_SIZE]
                    parts = (keys[n : n + _BATCH_SIZE] for n in range(0, len(keys), _BATCH_SIZE))
                    self._add(keys, torch.cat([embed([items[k] for k in part]) for part in parts]))
                    bar.update(len(keys))
                    missing = self._missing(items)  # another job may have done some
        return self.vectors

    def _missing(self, items: Mapping[str, Item]) -> list[str]:
        shards = set(self.folder.glob("*.safetensors")) if self.folder else set()
        for shard in sorted(shards - self.seen):
            with suppress(CapswitchError, KeyError, ValueError):  # damaged, so embedded again
                tensors, notes = read_tensors(shard, "embeddings")
                self.vectors = dict(zip(notes["keys"], tensors["rows"], strict=True)) | self.vectors
        self.seen |= shards
        return [key for key in items if key not in self.vectors]

    def _add(self, keys: list[str], rows: Tensor) -> None:
        self.vectors |= zip(keys, rows, strict=True)
        if self.folder:
            shard = self.folder / f"{key_of(''.join(keys).encode())}.safetensors"
            with suppress(OSError):  # a cache that cannot be written must not stop the scoring
                write_tensors(shard, "embeddings", {"rows": rows}, {"keys": keys})
            self.seen.add(shard)
