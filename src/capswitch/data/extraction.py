"""Run a backbone over many images, in a way that survives being killed."""

import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from capswitch.data.backbone import Backbone
from capswitch.data.disk import require_room
from capswitch.data.feature_store import ImageFeatures, check_features, write_store
from capswitch.data.images import open_image
from capswitch.interrupts import SavePoints
from capswitch.progress import progress_bar, say
from capswitch.tensor_files import read_tensors, write_tensors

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
) -> None:
    """Write the store. Work in progress lies beside it, and a second call continues from there."""
    ids = list(images)
    parts = _Parts(store.with_suffix(".parts"))
    if store.exists():  # the kill came as the parts were being removed
        parts.saved = len(ids)
    if parts.saved:
        say(f"Resuming after {parts.saved} images.")
    with (
        SavePoints(save_every_seconds) as save_points,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        progress_bar("features", len(ids), parts.saved, "image") as bar,
    ):
        for first in range(begun := parts.saved, len(ids), batch_size):
            batch = ids[first : first + batch_size]
            prepared = pool.map(lambda image: backbone.prepare(open_image(images[image])), batch)
            features = backbone(list(prepared)).cpu()
            for image, regions in zip(batch, features.numpy(), strict=True):
                check_features(image, regions)
            if first == begun:  # the rest of the parts, and then the store beside them
                require_room(store.parent, features[0].nbytes * (2 * len(ids) - first))
            parts.waiting.append(features)
            bar.update(len(batch))
            full = len(parts.waiting) * features.nbytes >= _PART_BYTES
            save_points.offer(parts.save, force=full or first + batch_size >= len(ids))
    if not store.exists():
        boxes, extracted = backbone.boxes(), zip(ids, parts, strict=True)
        described = (ImageFeatures(image, each.numpy(), boxes) for image, each in extracted)
        write_store(store, described, backbone.description())
    shutil.rmtree(parts.folder, ignore_errors=True)
