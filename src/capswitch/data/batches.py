"""Tensors for a model: padded regions, captions as ids, and a seeded order of batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capswitch.core.devices import send
from capswitch.data.corpus import Example
from capswitch.data.features.store import FeatureStore
from capswitch.data.vocabulary import Vocabulary


def _stacked(images: Sequence[np.ndarray], device: torch.device) -> Tensor:
    rows = np.zeros((len(images), max(map(len, images)), images[0].shape[1]), dtype=np.float32)
    for row, regions in zip(rows, images, strict=True):
        row[: len(regions)] = regions
    return send(torch.from_numpy(rows), device)


class Regions(NamedTuple):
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
        counts = np.array([len(regions) for regions in images])
        mask = send(torch.from_numpy(np.arange(counts.max()) < counts[:, None]), device)
        return cls(_stacked(images, device), mask, _stacked(boxes, device) if boxes else None, tags)

    def take(self, images: Tensor) -> "Regions":
        boxes, latents = (None if n is None else n[images] for n in (self.boxes, self.latents))
        tags = self.tags and [self.tags[image] for image in images.tolist()]
        return Regions(self.features[images], self.mask[images], boxes, tags, latents)

    def repeated(self, times: int) -> "Regions":
        """Each image so many times in a row, as if each of its captions had one of its own."""
        images = torch.arange(times * len(self.mask), device=self.mask.device) // times
        tags = self.tags and [text for text in self.tags for _ in range(times)]
        return self._replace(tags=None).take(images)._replace(tags=tags)

    def mean(self, values: Tensor) -> Tensor:
        """Average [images, regions, any] over the real regions."""
        mask = self.mask[..., None]
        return (values * mask).sum(1) / mask.sum(1)


class Sentences(NamedTuple):
    """Several for each image. A length counts the end token if there is one; 0 is no sentence."""

    tokens: Tensor  # [images, width, steps]
    lengths: Tensor  # [images, width]

    @classmethod
    def pad(cls, images: Sequence[Sequence[Sequence[int]]]) -> "Sentences":
        width = max(map(len, images))
        rows = [[*map(len, group), *[0] * (width - len(group))] for group in images]
        lengths = np.array(rows, dtype=np.int64)
        real = np.arange(max(1, lengths.max())) < lengths[..., None]
        tokens = np.zeros(real.shape, dtype=np.int64)
        tokens[real] = [token for group in images for sentence in group for token in sentence]
        return cls(torch.from_numpy(tokens), torch.from_numpy(lengths))

    def to(self, device: torch.device) -> "Sentences":
        return Sentences(send(self.tokens, device), send(self.lengths, device))


class Forced(NamedTuple):
    """Captions laid out for teacher forcing. Padding has no target, so it costs no logits."""

    inputs: Tensor  # [images, width, steps]
    lengths: Tensor  # [images, width], on the host, where it can steer loops
    positions: Tensor  # [targets]: where each lies in the flattened inputs
    targets: Tensor  # [targets]

    @classmethod
    def of(cls, sentences: Sentences, start: int, device: torch.device) -> "Forced":
        lengths = sentences.lengths.cpu()
        tokens = sentences.tokens[..., : int(lengths.max())]
        if tokens.device.type == "cpu":
            tokens = send(tokens.contiguous(), device)
        real = torch.arange(tokens.shape[-1]) < lengths[..., None]
        positions = send(real.flatten().nonzero()[:, 0], device)
        inputs = torch.nn.functional.pad(tokens[..., :-1], (1, 0), value=start)
        return cls(inputs, lengths, positions, tokens.flatten().index_select(0, positions))

    def apart(self) -> "Forced":
        """For `Regions.repeated`: each caption as the only one of its image."""
        inputs, lengths = self.inputs.flatten(0, 1)[:, None], self.lengths.reshape(-1, 1)
        return self._replace(inputs=inputs, lengths=lengths)

    def padded(self, per_target: Tensor) -> Tensor:
        """[targets, ...] -> [images, width, steps, ...], zero after each caption's end."""
        places = per_target.new_zeros(self.inputs.numel(), *per_target.shape[1:])
        return torch.unflatten(
            places.index_copy(0, self.positions, per_target), 0, self.inputs.shape
        )

    def spread(self, per_caption: Tensor) -> Tensor:
        """[images, width] -> each target's own caption's value."""
        return per_caption.flatten().index_select(0, self.positions // self.inputs.shape[-1])

    def total(self, per_target: Tensor) -> Tensor:
        """[targets] -> the sum over each caption, [images, width]."""
        return self.padded(per_target).sum(-1)


@dataclass(frozen=True)
class Batch:
    epoch: int
    images: list[int]  # places in the split
    picks: list[list[int]]  # which of each image's references `captions` has
    regions: Regions
    captions: Forced
    counts: bool = True  # false for a filler, where there are fewer images than processes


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
        """An image's captions, whole, without the end token."""
        return [self.vocabulary.encode(caption) for caption in self.examples[image].tokenized]

    def regions(self, images: Sequence[int]) -> Regions:
        ids, store = [self.examples[n].id for n in images], self.store
        tags = [store.tags[image] for image in ids] if store.tags else None
        boxes = [*map(store.read_boxes, ids)]
        return Regions.pad([*map(store.read, ids)], self.device, boxes, tags)

    def in_order(self, batch_size: int) -> Iterator[Regions]:
        for first in range(0, len(self), batch_size):
            yield self.regions(range(first, min(first + batch_size, len(self))))


class Batches:
    """A batch depends on the seed and its step alone, so a step number is a place in the data."""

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

    def __getitem__(self, step: int) -> Batch:
        return self.share(step, 0, 1)

    def share(self, step: int, rank: int, processes: int) -> Batch:
        """One process's part of a batch. All parts together are the batch of a single process."""
        epoch, place = divmod(step, self.per_epoch)
        if epoch not in self._orders:
            order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.split))
            self._orders = {epoch: order.tolist()}
        images = self._orders[epoch][place * self.batch_size : (place + 1) * self.batch_size]
        random = np.random.default_rng([self.seed, 1, step])
        picks = [self._pick(image, random) for image in images]
        counts = rank < len(images)
        own = slice(rank, None, processes) if counts else slice(1)
        images, picks = images[own], picks[own]
        regions = self.split.regions(images)
        return Batch(epoch, images, picks, regions, self.captions(images, picks), counts)

    def captions(self, images: Sequence[int], picks: Sequence[Sequence[int]]) -> Forced:
        words, examples = self.split.vocabulary, self.split.examples
        encoded = [
            [[*words.encode(examples[image].tokenized[n], self.max_words), words.end] for n in own]
            for image, own in zip(images, picks, strict=True)
        ]
        return Forced.of(Sentences.pad(encoded), words.start, self.split.device)

    def _pick(self, image: int, random: np.random.Generator) -> list[int]:
        """A run of consecutive captions, or draws with replacement if there are too few."""
        count, wanted = len(self.split.examples[image].tokenized), self.captions_per_image
        if count < wanted:
            return [int(n) for n in random.integers(count, size=wanted)]
        first = int(random.integers(count - wanted + 1))
        return list(range(first, first + wanted))
