"""A cache of embeddings on disk, each under a digest of the picture or text that it embeds."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.core.progress import progress_bar
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.images import is_rescaled

Item = TypeVar("Item")
_BATCH_SIZE = 32
SHARD_SIZE = 256


def key_of(content: bytes) -> str:
    """Return the cache key for these bytes."""
    return hashlib.sha256(content).hexdigest()[:24]


def picture_key(path: Path, prefix: bytes = b"") -> str:
    """Return the key of a picture's file."""
    if is_rescaled(path):  # a cache may hold what the same bytes gave when they were read as black
        prefix += b"rescaled"
    return key_of(prefix + path.read_bytes())


class EmbeddingCache:
    """Vectors by key, stored as shards in a folder, or only in memory if that is None.

    Shards are only ever added, and written atomically, so jobs share the folder without locks.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.vectors: dict[str, Tensor] = {}
        self.loaded_shards: set[Path] = set()

    @classmethod
    def for_model(cls, root: Path | None, model_label: str) -> Self:
        """Return the cache of one model, which has a folder to itself below `root`."""
        return cls(root / key_of(model_label.encode()) if root else None)

    def get(
        self,
        items: Mapping[str, Item],
        embed: Callable[[Sequence[Item]], Tensor],
        progress_label: str,
    ) -> dict[str, Tensor]:
        """Return all cached vectors by key, after embedding those of `items` that were missing."""
        missing = self._missing_keys(items)
        if not missing:
            return self.vectors
        with progress_bar(progress_label, len(missing), unit="item") as bar:
            while missing:
                keys = missing[:SHARD_SIZE]
                batches = []
                for start in range(0, len(keys), _BATCH_SIZE):
                    batches.append(embed([items[key] for key in keys[start : start + _BATCH_SIZE]]))
                self._add_shard(keys, torch.cat(batches))
                bar.update(len(keys))
                missing = self._missing_keys(items)  # another job may have done some
        return self.vectors

    def _missing_keys(self, items: Mapping[str, Item]) -> list[str]:
        """Load any new shards, and return the keys of the items that still have no vector."""
        shards = set(self.folder.glob("*.safetensors")) if self.folder else set()
        for shard in sorted(shards - self.loaded_shards):
            with suppress(CapswitchError, KeyError, ValueError):  # damaged, so embedded again
                tensors, metadata = read_tensors(shard, "embeddings")
                stored = dict(zip(metadata["keys"], tensors["rows"], strict=True))
                self._keep({key: row for key, row in stored.items() if key not in self.vectors})
        self.loaded_shards |= shards
        return [key for key in items if key not in self.vectors]

    def _keep(self, vectors: dict[str, Tensor]) -> None:
        self.vectors |= vectors

    def _add_shard(self, keys: list[str], rows: Tensor) -> None:
        """Keep a vector for each key, and write them to a new shard."""
        self._keep(dict(zip(keys, rows, strict=True)))
        if self.folder:
            shard = self.folder / f"{key_of(''.join(keys).encode())}.safetensors"
            with suppress(OSError):  # a cache that cannot be written must not stop the scoring
                write_tensors(shard, "embeddings", {"rows": rows}, {"keys": keys})
            self.loaded_shards.add(shard)


class MatrixCache(EmbeddingCache):
    """Copies each wanted vector into one matrix as it comes, so that none is in memory twice."""

    def matrix(
        self,
        keys: Sequence[str],
        items: Mapping[str, Item],
        embed: Callable[[Sequence[Item]], Tensor],
        progress_label: str,
    ) -> Tensor:
        """Return a row for each of the distinct `keys`. Call it once, in place of `get`."""
        self._row_of = {key: row for row, key in enumerate(keys)}
        self._matrix = torch.empty(0)
        self.get(items, embed, progress_label)
        return self._matrix

    def _keep(self, vectors: dict[str, Tensor]) -> None:
        for key in filter(self._row_of.__contains__, vectors):
            if not self.vectors:  # the first vector tells their size
                self._matrix = vectors[key].new_empty(len(self._row_of), len(vectors[key]))
            self.vectors[key] = self._matrix[self._row_of[key]].copy_(vectors[key])
