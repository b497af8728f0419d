"""Run a backbone over many images, in a way that survives being killed."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capswitch.core.interrupts import SavePoints
from capswitch.core.progress import progress_bar, say
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.features.backbone import Backbone
from capswitch.data.features.disk import require_room
from capswitch.data.features.store import FeatureStore, ImageFeatures, check_features, write_store
from capswitch.data.images import open_image

_PART_BYTES = 1 << 27


class _Parts:
    """Features so far, in whole files: a kill during a write can ruin all of an HDF5 file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.saved = 0
        self.waiting: list[torch.Tensor] = []
        # After a gap, where a damaged part was deleted, the work is done again.
        while (path := self._path(self.saved)).exists():
            self.saved += len(read_tensors(path, "feature part")[0]["features"])

    def _path(self, first: int) -> Path:
        return self.folder / f"{first:09}.safetensors"

    def save(self) -> None:
        if self.waiting:
            features = torch.cat(self.waiting)
            write_tensors(self._path(self.saved), "feature part", {"features": features})
            self.saved += len(features)
            self.waiting = []

    def __iter__(self) -> Iterator[torch.Tensor]:
        first = 0
        while first < self.saved:
            features = read_tensors(self._path(first), "feature part")[0]["features"]
            yield from features
            first += len(features)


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
    """Write the store. Work in progress lies beside it, and a second call continues from there.

    With `only`, do that one shard. A call without it does what is left, and joins them all.
    """
    ids, folder = list(images), store.with_suffix(".parts")
    # Shards end where batches do, so that their number changes no feature.
    size = batch_size * math.ceil(len(ids) / batch_size / shards)
    done = []
    # If the store is there, the kill came as the parts were being removed.
    for shard in () if store.exists() else range(shards) if only is None else [only]:
        own = {image: images[image] for image in ids[shard * size : (shard + 1) * size]}
        done.append(_Parts(folder / f"{shard}-of-{shards}" if shards > 1 else folder))
        if done[-1].saved and (shards == 1 or only is not None):
            say(f"Resuming after {done[-1].saved} images.")
        _extract(backbone, own, done[-1], batch_size, save_every_seconds, (store.parent, len(ids)))
    if only is not None:
        return
    if done:
        extracted = zip(ids, chain(*done), strict=True)
        described = (backbone.unpack(image, each.numpy()) for image, each in extracted)
        write_store(store, described, backbone.description())
    shutil.rmtree(folder, ignore_errors=True)


def _extract(
    backbone: Backbone,
    images: Mapping[str, Path],
    parts: _Parts,
    batch_size: int,
    save_every_seconds: float,
    room: tuple[Path, int],  # where the store goes, and for how many images
) -> None:
    ids = list(images)
    with (
        SavePoints(save_every_seconds) as save_points,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        progress_bar("features", len(ids), parts.saved, "image") as bar,
    ):

        def prepare(first: int) -> Iterator[NDArray[np.float32]]:
            batch = ids[first : first + batch_size]
            return pool.map(lambda image: backbone.prepare(open_image(images[image])), batch)

        coming = prepare(begun := parts.saved)
        for first in range(begun, len(ids), batch_size):
            # The next pictures are decoded while the backbone works.
            prepared, coming = list(coming), prepare(first + batch_size)
            features = backbone(prepared).cpu()
            for image, regions in zip(ids[first : first + batch_size], features, strict=True):
                check_features(image, regions.numpy())
            if first == begun:  # the rest of the parts, and then the store beside them
                require_room(room[0], features[0].nbytes * (2 * room[1] - first))
            parts.waiting.append(features)
            bar.update(len(features))
            full = len(parts.waiting) * features.nbytes >= _PART_BYTES
            save_points.offer(parts.save, force=full or first + batch_size >= len(ids))


def store_resumably(
    ids: Sequence[str],
    compute: Callable[[Sequence[str]], Iterable[ImageFeatures]],
    store: Path,
    origin: Mapping[str, Any],
    batch_size: int,
    save_every_seconds: float,
    label: str,
) -> None:
    """Likewise, for any rows that are dear to compute, and of which images have unequal numbers."""
    folder, waiting, saved = store.with_suffix(".parts"), list[ImageFeatures](), 0

    def parts() -> Iterator[FeatureStore]:
        first = 0
        while (path := folder / f"{first:09}.h5").exists():
            yield (part := FeatureStore(path))
            first += len(part.rows)

    def save() -> None:
        nonlocal saved
        if waiting:
            write_store(folder / f"{saved:09}.h5", waiting, {})
            saved += len(waiting)
            waiting.clear()

    if not store.exists():  # if it does, the kill came as the parts were being removed
        saved = begun = sum(len(part.rows) for part in parts())
        if saved:
            say(f"Resuming after {saved} images.")
        with (
            SavePoints(save_every_seconds) as points,
            progress_bar(label, len(ids), saved, "image") as bar,
        ):
            for first in range(begun, len(ids), batch_size):
                waiting += (made := list(compute(ids[first : first + batch_size])))
                if first == begun:
                    require_room(store.parent, made[0].features.nbytes * (2 * len(ids) - first))
                bar.update(len(made))
                full = len(waiting) * made[0].features.nbytes >= _PART_BYTES
                points.offer(save, force=full or first + batch_size >= len(ids))
        joined = (ImageFeatures(n, p.read(n), p.read_boxes(n)) for p in parts() for n in p.rows)
        write_store(store, joined, origin)
    shutil.rmtree(folder, ignore_errors=True)
