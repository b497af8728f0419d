"""Tensors for a model: padded regions, captions as ids, and a seeded order of batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from capswitch.core.devices import host_buffer, to_device
from capswitch.core.read_ahead import ReadAhead
from capswitch.data.corpus import Example
from capswitch.data.features.store import FeatureStore
from capswitch.data.vocabulary import Vocabulary

Item = TypeVar("Item")


def _stack_padded(images: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Return arrays of [regions, values] as [images, most regions, values], padded with zeros.

    The tensor is on the CPU, ready to be copied to the device.
    """
    padded = host_buffer((len(images), max(map(len, images)), images[0].shape[1]), device)
    for row, regions in zip(padded.numpy(), images, strict=True):
        row[: len(regions)] = regions
        row[len(regions) :] = 0
    return padded


class Regions(NamedTuple):
    """A batch of images, as a model takes them."""

    features: Tensor  # [images, regions, values], zero where padded
    mask: Tensor  # [images, regions], true where real
    boxes: Tensor | None = None  # [images, regions, 4]: x1, y1, x2, y2, as shares of the picture
    tags: Sequence[str] | None = None  # for each image, the names of its objects as one text
    latents: Tensor | None = None  # [images, ...]: what else a body is given, if it takes anything

    @classmethod
    def pad(
        cls,
        images: Sequence[np.ndarray],
        device: torch.device,
        boxes: Sequence[np.ndarray] | None = None,
        tags: Sequence[str] | None = None,
    ) -> "Regions":
        """Return a batch from each image's features, [regions, values], and boxes, [regions, 4]."""
        return cls.pad_on_host(images, device, boxes, tags).to(device)

    @classmethod
    def pad_on_host(
        cls,
        images: Sequence[np.ndarray],
        device: torch.device,
        boxes: Sequence[np.ndarray] | None = None,
        tags: Sequence[str] | None = None,
    ) -> "Regions":
        """As `pad`, but leave the batch on the CPU. Any thread may do this."""
        counts = np.array([len(regions) for regions in images])
        mask = torch.from_numpy(np.arange(counts.max()) < counts[:, None])
        features = _stack_padded(images, device)
        return cls(features, mask, _stack_padded(boxes, device) if boxes else None, tags)

    def to(self, device: torch.device) -> "Regions":
        """Return a batch from the CPU on the device."""
        features, mask = to_device(self.features, device), to_device(self.mask, device)
        boxes = None if self.boxes is None else to_device(self.boxes, device)
        latents = None if self.latents is None else to_device(self.latents, device)
        return Regions(features, mask, boxes, self.tags, latents)

    def take(self, images: Tensor) -> "Regions":
        """Return the images at these indices."""
        boxes = None if self.boxes is None else self.boxes[images]
        latents = None if self.latents is None else self.latents[images]
        tags = self.tags and [self.tags[image] for image in images.tolist()]
        return Regions(self.features[images], self.mask[images], boxes, tags, latents)

    def repeated(self, times: int) -> "Regions":
        """Return each image so many times in a row, as `repeat_interleave` would."""
        images = torch.arange(times * len(self.mask), device=self.mask.device) // times
        # The tags are repeated here, as `take` would wait for the device to give it the indices.
        repeated = self._replace(tags=None).take(images)
        tags = self.tags and [text for text in self.tags for _ in range(times)]
        return repeated._replace(tags=tags)

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of [images, regions, any] over the real regions: [images, any]."""
        mask = self.mask[..., None]
        return (values * mask).sum(1) / mask.sum(1)


class Sentences(NamedTuple):
    """Token ids of up to `width` sentences for each image.

    A length counts the end token if there is one. A length of 0 marks an empty place.
    """

    tokens: Tensor  # [images, width, steps]
    lengths: Tensor  # [images, width]

    @classmethod
    def pad(cls, images: Sequence[Sequence[Sequence[int]]]) -> "Sentences":
        """Return a batch from each image's sentences, which are lists of token ids."""
        width = max(map(len, images))
        rows = [list(map(len, group)) + [0] * (width - len(group)) for group in images]
        lengths = np.array(rows, dtype=np.int64)
        mask = np.arange(max(1, lengths.max())) < lengths[..., None]
        tokens = np.zeros(mask.shape, dtype=np.int64)
        tokens[mask] = [token for group in images for sentence in group for token in sentence]
        return cls(torch.from_numpy(tokens), torch.from_numpy(lengths))

    def to(self, device: torch.device) -> "Sentences":
        return Sentences(to_device(self.tokens, device), to_device(self.lengths, device))


class ForcedCaptions(NamedTuple):
    """Captions laid out for teacher forcing. Padding has no target, so it costs no logits."""

    inputs: Tensor  # [images, width, steps]
    lengths: Tensor  # [images, width], on the host, where it can steer loops
    positions: Tensor  # [targets]: where each lies in the flattened inputs
    targets: Tensor  # [targets]

    @classmethod
    def of(cls, sentences: Sentences, start: int, device: torch.device) -> "ForcedCaptions":
        """Return the sentences as targets, with inputs that are shifted right after `start`."""
        lengths = sentences.lengths.cpu()
        tokens = sentences.tokens[..., : int(lengths.max())]
        if tokens.device.type == "cpu":
            tokens = to_device(tokens.contiguous(), device)
        mask = torch.arange(tokens.shape[-1]) < lengths[..., None]
        positions = to_device(mask.flatten().nonzero()[:, 0], device)
        inputs = torch.nn.functional.pad(tokens[..., :-1], (1, 0), value=start)
        targets = tokens.flatten().index_select(0, positions)
        return cls(inputs, lengths, positions, targets)

    def apart(self) -> "ForcedCaptions":
        """Return [images * width, 1, steps]: one caption for each image of `Regions.repeated`."""
        inputs = self.inputs.flatten(0, 1)[:, None]
        return self._replace(inputs=inputs, lengths=self.lengths.reshape(-1, 1))

    def padded(self, per_target: Tensor) -> Tensor:
        """Return [targets, ...] as [images, width, steps, ...], zero after each caption's end."""
        zeros = per_target.new_zeros(self.inputs.numel(), *per_target.shape[1:])
        flat = zeros.index_copy(0, self.positions, per_target)
        return torch.unflatten(flat, 0, self.inputs.shape)

    def spread(self, per_caption: Tensor) -> Tensor:
        """Return [targets] from [images, width]: each target gets its caption's value."""
        return per_caption.flatten().index_select(0, self.positions // self.inputs.shape[-1])

    def total(self, per_target: Tensor) -> Tensor:
        """Return [images, width] from [targets]: the sum over each caption."""
        return self.padded(per_target).sum(-1)


@dataclass(frozen=True)
class Batch:
    """One training step's images and reference captions."""

    epoch: int
    images: list[int]  # indices in the split
    picks: list[list[int]]  # which of each image's references `captions` has
    regions: Regions
    captions: ForcedCaptions
    is_real: bool = True  # false for a filler, where there are fewer images than processes


class Split:
    """The images of one split, with their features on disk and their captions as ids."""

    def __init__(
        self,
        examples: Sequence[Example],
        store: FeatureStore,
        vocabulary: Vocabulary,
        device: torch.device,
    ) -> None:
        store.require([example.id for example in examples])
        self.examples = examples
        self.store = store
        self.vocabulary = vocabulary
        self.device = device

    def __len__(self) -> int:
        return len(self.examples)

    def encoded(self, image: int) -> list[list[int]]:
        """Return an image's captions as token ids, uncut and without the end token."""
        return [self.vocabulary.encode(caption) for caption in self.examples[image].tokenized]

    def regions(self, images: Sequence[int]) -> Regions:
        """Read the images at these indices from the store, as a batch on the device."""
        return self.regions_on_host(images).to(self.device)

    def regions_on_host(self, images: Sequence[int]) -> Regions:
        """As `regions`, but leave the batch on the CPU. Any thread may do this."""
        store = self.store
        ids = [self.examples[index].id for index in images]
        features = [store.read(image) for image in ids]
        boxes = [store.read_boxes(image) for image in ids]
        tags = [store.tags[image] for image in ids] if store.tags else None
        return Regions.pad_on_host(features, self.device, boxes, tags)

    def in_order(self, batch_size: int) -> Iterator[Regions]:
        """Yield all the images in batches, unshuffled, and read one batch ahead."""
        reader = ReadAhead(self.regions_on_host)
        images = range(len(self))
        for first in images[::batch_size]:
            end = first + batch_size
            next_images = images[end : end + batch_size] or None
            yield reader.get(images[first:end], next_images).to(self.device)


def _part(batch: list[Item], rank: int, processes: int) -> list[Item]:
    """Return one process's items. One that has none takes part with a filler, the first."""
    return batch[rank::processes] or batch[:1]


class Batches:
    """A split's shuffled batches, by step. Each depends on the seed and its step alone.

    Asking for one starts reading the next step's features.
    """

    def __init__(
        self, split: Split, *, batch_size: int, captions_per_image: int, max_words: int, seed: int
    ) -> None:
        self.split = split
        self.batch_size = batch_size
        self.captions_per_image = captions_per_image
        self.max_words = max_words
        self.seed = seed
        self.per_epoch = math.ceil(len(split) / batch_size)
        self._orders: dict[int, list[int]] = {}
        self._reader = ReadAhead(split.regions_on_host)

    def __getitem__(self, step: int) -> Batch:
        return self.share(step, 0, 1)

    def share(self, step: int, rank: int, processes: int) -> Batch:
        """Return one process's part of a batch. Together the parts are a single process's batch."""
        images = self._images(step)
        random = np.random.default_rng([self.seed, 1, step])
        picks = [self._pick_captions(image, random) for image in images]
        is_real = rank < len(images)
        images, picks = _part(images, rank, processes), _part(picks, rank, processes)
        next_images = _part(self._images(step + 1), rank, processes)
        regions = self._reader.get(images, next_images).to(self.split.device)
        epoch = step // self.per_epoch
        return Batch(epoch, images, picks, regions, self.captions(images, picks), is_real)

    def _images(self, step: int) -> list[int]:
        """Return the indices of a whole batch's images."""
        epoch, index = divmod(step, self.per_epoch)
        if epoch not in self._orders:
            order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.split))
            self._orders = {epoch: order.tolist()}
        return self._orders[epoch][index * self.batch_size : (index + 1) * self.batch_size]

    def captions(self, images: Sequence[int], picks: Sequence[Sequence[int]]) -> ForcedCaptions:
        """Return each image's references at its `picks`, cut to `max_words` and ended."""
        vocabulary = self.split.vocabulary
        sentences = []
        for image, indices in zip(images, picks, strict=True):
            references = self.split.examples[image].tokenized
            encoded = (vocabulary.encode(references[index], self.max_words) for index in indices)
            sentences.append([[*ids, vocabulary.end] for ids in encoded])
        return ForcedCaptions.of(Sentences.pad(sentences), vocabulary.start, self.split.device)

    def _pick_captions(self, image: int, random: np.random.Generator) -> list[int]:
        """Return indices of consecutive references, or draws with replacement if it has too few."""
        available = len(self.split.examples[image].tokenized)
        needed = self.captions_per_image
        if available < needed:
            return [int(index) for index in random.integers(available, size=needed)]
        first = int(random.integers(available - needed + 1))
        return list(range(first, first + needed))
