"""Write a feature store in parts, so that a killed job goes on where it stopped."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from capswitch.core.interrupts import SavePoints
from capswitch.core.progress import progress_bar, say
from capswitch.data.features.disk import require_room
from capswitch.data.features.store import FeatureStore, ImageFeatures, check_features, write_store

# Takes batches of image ids, and yields the features of one batch at a time.
ComputeBatches = Callable[[list[Sequence[str]]], Iterator[list[ImageFeatures]]]
_PART_BYTES = 1 << 27


class Shard:
    """One process's images, and the folder with the parts that it has saved.

    Each part is a small store of its own, as a kill during a write can ruin all of an HDF5 file.
    """

    def __init__(self, ids: Sequence[str], folder: Path) -> None:
        self.ids = ids
        self.folder = folder

    def part_path(self, first: int) -> Path:
        """Return the path of the part that begins with the image `ids[first]`."""
        return self.folder / f"{first:09}.h5"

    def parts(self) -> Iterator[FeatureStore]:
        """Yield the saved parts in order, up to any gap where a damaged one was deleted."""
        first = 0
        while self.part_path(first).exists():
            part = FeatureStore(self.part_path(first))
            yield part
            first += len(part.rows)


class ResumableWriter:
    """Writes one store: `fill` each of its `shards`, in any process, and then call `finish`."""

    def __init__(
        self,
        ids: Sequence[str],
        store: Path,
        *,
        batch_size: int,
        save_every_seconds: float,
        label: str,
        shards: int = 1,
    ) -> None:
        self.store = store
        self.folder = store.with_suffix(".parts")
        self.image_count = len(ids)
        self.batch_size = batch_size
        self.save_every_seconds = save_every_seconds
        self.label = label
        # Shards end where batches do, so that their number changes no feature.
        size = batch_size * math.ceil(len(ids) / batch_size / shards)
        self.shards = []
        for index in range(shards):
            folder = self.folder / f"{index}-of-{shards}" if shards > 1 else self.folder
            self.shards.append(Shard(ids[index * size : (index + 1) * size], folder))

    def fill(self, shard: Shard, compute: ComputeBatches, *, say_resumed: bool = True) -> None:
        """Compute the features that the shard lacks, and save them in parts."""
        if self.store.exists():  # the kill came as the parts were being removed
            return
        saved = sum(len(part.rows) for part in shard.parts())
        if saved and say_resumed:
            say(f"Resuming after {saved} images.")
        starts = range(saved, len(shard.ids), self.batch_size)
        batches = [shard.ids[start : start + self.batch_size] for start in starts]
        unsaved: list[ImageFeatures] = []

        def save_part() -> None:
            nonlocal saved
            write_store(shard.part_path(saved), unsaved, {})
            saved += len(unsaved)
            unsaved.clear()

        with (
            SavePoints(self.save_every_seconds) as save_points,
            progress_bar(self.label, len(shard.ids), saved, "image") as bar,
        ):
            for start, images in zip(starts, compute(batches), strict=True):
                for image in images:
                    check_features(image.id, image.features)
                image_bytes = images[0].features.nbytes
                if start == starts[0]:  # room for the rest of the parts, and the store beside them
                    require_room(self.store.parent, image_bytes * (2 * self.image_count - start))
                unsaved.extend(images)
                bar.update(len(images))
                is_full = len(unsaved) * image_bytes >= _PART_BYTES
                save_points.offer(save_part, force=is_full or start == starts[-1])

    def finish(self, origin: Mapping[str, Any]) -> None:
        """Join the parts of all shards into the store, and remove them."""
        if not self.store.exists():
            write_store(self.store, self._saved_images(), origin)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _saved_images(self) -> Iterator[ImageFeatures]:
        for shard in self.shards:
            images = (image for part in shard.parts() for image in part.images())
            # Strict, so that a part which has gone missing cannot leave the store short.
            for _, image in zip(shard.ids, images, strict=True):
                yield image
