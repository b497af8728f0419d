"""Cut many inputs into batches, and caption them while threads read the next.

A batch's members can change its captions, by rounding and through the random numbers. So the
batches follow from the whole list alone, whichever part of it a process has to do.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from capswitch.api.inputs import Reader
from capswitch.api.model_source import ModelSource
from capswitch.core.cpu_tuning.packing import PackedWeights, fixed_weights
from capswitch.core.errors import CapswitchError
from capswitch.core.machine import cpu_count
from capswitch.data.batches import Regions
from capswitch.decoding.look_alikes import Group, batches_of_groups
from capswitch.training.seeding import seed_step

Captions = list[list[str]]  # of each input
# Takes the regions from each reader, and the sizes of the groups.
Decode = Callable[[Sequence[Regions], Sequence[int]], Captions]
BLOCK_GROUPS = 128  # shards take turns by blocks, so that they agree whatever their batch sizes
_MAX_THREADS = 16  # each may hold a whole photograph


class Shard(NamedTuple):
    """One of several processes that share the work. `number` counts from 1."""

    number: int = 1
    total: int = 1


class Batch(NamedTuple):
    first_input: int  # of the whole batch, before any that are done were left out
    groups: list[Group]

    @property
    def members(self) -> list[int]:
        return [index for group in self.groups for index in group]


class Captioned(NamedTuple):
    """What became of a batch's inputs, by their places in the whole list."""

    captions: dict[int, list[str]]
    faults: dict[int, CapswitchError]


@dataclass(frozen=True)
class Captioning:
    """A model with all its options settled."""

    source: ModelSource
    readers: Sequence[Reader]  # the captioner's, and the listener's if that has other features
    decode: Decode
    device: torch.device
    batch_size: int
    needs_look_alikes: bool
    seed: int | None  # None leaves the random state to the caller
    settings: dict[str, Any]  # the options that decide the captions


def plan_batches(
    groups: Sequence[Group], batch_size: int, shard: Shard, wanted: Container[int]
) -> list[Batch]:
    """Return the shard's batches, with only those groups that have a wanted input."""
    batches = []
    for start in range(0, len(groups), BLOCK_GROUPS)[shard.number - 1 :: shard.total]:
        for whole in batches_of_groups(groups[start : start + BLOCK_GROUPS], batch_size):
            if kept := [group for group in whole if any(index in wanted for index in group)]:
                batches.append(Batch(whole[0][0], kept))
    return batches


def reading_threads(items: Sequence[Any]) -> ThreadPoolExecutor:
    """Return threads to read the items with. Pictures in memory may share state, and get one."""
    are_files = all(isinstance(item, Path) for item in items)
    return ThreadPoolExecutor(min(cpu_count(), _MAX_THREADS) if are_files else 1, "read-ahead")


def caption_batches(
    captioning: Captioning, items: Sequence[Any], batches: Sequence[Batch]
) -> Iterator[Captioned]:
    """Yield the outcome of each batch. An input that cannot be read leaves the others unharmed."""
    if not batches:
        return
    for reader in captioning.readers:
        reader.load_for(items)
    packed = PackedWeights()

    def prepare(index: int) -> list[Any] | CapswitchError:
        try:
            return [reader.prepare(items[index]) for reader in captioning.readers]
        except CapswitchError as error:
            return CapswitchError(str(error))  # without the frames, which may hold a picture
        except OSError as error:
            return CapswitchError(f"{items[index]} cannot be read ({error.strerror}).")

    with reading_threads(items) as threads:
        reading = threads.map(prepare, batches[0].members)
        for number, batch in enumerate(batches, 1):
            prepared = dict(zip(batch.members, reading, strict=True))
            if number < len(batches):
                reading = threads.map(prepare, batches[number].members)
            yield _caption_batch(captioning, batch, prepared, packed)


def _caption_batch(
    captioning: Captioning, batch: Batch, prepared: dict[int, Any], packed: PackedWeights
) -> Captioned:
    """Caption a batch. `prepared` has, for each input, what each reader made of it, or an error."""
    faults = {index: each for index, each in prepared.items() if isinstance(each, CapswitchError)}
    groups = [[index for index in group if index not in faults] for group in batch.groups]
    readable = Batch(batch.first_input, [group for group in groups if group])
    if not readable.groups:
        return Captioned({}, faults)
    return Captioned(_decode_in_parts(captioning, readable, prepared, packed), faults)


def _decode_in_parts(
    captioning: Captioning, batch: Batch, prepared: dict[int, Any], packed: PackedWeights
) -> dict[int, list[str]]:
    """Decode the batch whole or, if other programs leave too little of a GPU, by halves."""
    with suppress(torch.OutOfMemoryError):  # leaving the block frees the attempt's tensors
        return _decode(captioning, batch, prepared, packed)
    middle = len(batch.groups) // 2
    if middle == 0:
        raise CapswitchError(
            f"{captioning.device} has too little free memory for a batch of {len(batch.members)}. "
            "End the other programs that use it, or choose another device or a smaller model."
        )
    captions: dict[int, list[str]] = {}
    for groups in (batch.groups[:middle], batch.groups[middle:]):
        captions |= _decode_in_parts(captioning, Batch(groups[0][0], groups), prepared, packed)
    return captions


@torch.no_grad()
def _decode(
    captioning: Captioning, batch: Batch, prepared: dict[int, Any], packed: PackedWeights
) -> dict[int, list[str]]:
    regions = [
        reader.batch([prepared[index][place] for index in batch.members])
        for place, reader in enumerate(captioning.readers)
    ]
    if captioning.seed is not None:
        seed_step(captioning.device, captioning.seed, batch.first_input)
    with fixed_weights(packed):
        captions = captioning.decode(regions, [len(group) for group in batch.groups])
    return dict(zip(batch.members, captions, strict=True))
