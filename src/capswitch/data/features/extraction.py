"""Compute features for many images, in a way that survives being killed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capswitch.core.tensor_files import read_tensors
from capswitch.data.features.backbone import Backbone
from capswitch.data.features.resumable import ResumableWriter, Shard
from capswitch.data.features.store import ImageFeatures, write_store
from capswitch.data.images import open_image


def store_resumably(
    ids: Sequence[str],
    compute: Callable[[Sequence[str]], Iterable[ImageFeatures]],
    store: Path,
    origin: Mapping[str, Any],
    batch_size: int,
    save_every_seconds: float,
    label: str,
) -> None:
    """Store what `compute` gives for each batch of ids. A second call goes on from the first."""
    writer = ResumableWriter(
        ids, store, batch_size=batch_size, save_every_seconds=save_every_seconds, label=label
    )
    writer.fill(writer.shards[0], lambda batches: (list(compute(batch)) for batch in batches))
    writer.finish(origin)


def extract_features(
    backbone: Backbone,
    images: Mapping[str, Path],
    store: Path,
    *,
    batch_size: int,
    save_every_seconds: float,
    shards: int = 1,
    only: int | None = None,
) -> None:
    """Store the backbone's features of the images. A second call goes on from the first.

    With `only`, do that one shard. A call without it does what is left, and joins them all.
    """
    writer = ResumableWriter(
        list(images),
        store,
        batch_size=batch_size,
        save_every_seconds=save_every_seconds,
        label="features",
        shards=shards,
    )
    chosen = writer.shards if only is None else [writer.shards[only]]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        compute = partial(_run_backbone, backbone, images, pool)
        for shard in chosen:
            _migrate_tensor_parts(shard, backbone)
            # The call that joins several shards finds them saved, which is no resuming.
            writer.fill(shard, compute, say_resumed=len(chosen) == 1)
    if only is None:
        writer.finish(backbone.description())


def _run_backbone(
    backbone: Backbone, images: Mapping[str, Path], pool: Executor, batches: list[Sequence[str]]
) -> Iterator[list[ImageFeatures]]:
    """Yield each batch's features. The next batch is decoded while the backbone works."""

    def start_decoding(index: int) -> Iterator[NDArray[np.float32]]:
        ids = batches[index] if index < len(batches) else ()
        return pool.map(lambda image: backbone.prepare(open_image(images[image])), ids)

    decoding = start_decoding(0)
    for index, ids in enumerate(batches):
        pixels = list(decoding)
        decoding = start_decoding(index + 1)
        outputs = backbone(pixels).cpu().numpy()
        yield [backbone.unpack(image, output) for image, output in zip(ids, outputs, strict=True)]


def _migrate_tensor_parts(shard: Shard, backbone: Backbone) -> None:
    """Rewrite the parts that earlier releases saved: the backbone's outputs, as safetensors."""
    for path in sorted(shard.folder.glob("[0-9]*.safetensors")):
        first = int(path.stem)
        tensors, _ = read_tensors(path, "feature part")
        images = map(backbone.unpack, shard.ids[first:], tensors["features"].numpy())
        write_store(shard.part_path(first), images, {})
        path.unlink()
