"""Tensors for a model: padded regions, captions as ids, and a seeded order of batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capswitch.data.corpus import Example
from capswitch.data.feature_store import FeatureStore
from capswitch.data.vocabulary import Vocabulary
from capswitch.devices import send


class Regions(NamedTuple):
    features: Tensor  # [images, regions, values], zero where padded
    mask: Tensor  # [images, regions], true where real

    @classmethod
    def pad(cls, images: Sequence[np.ndarray], device: torch.device) -> "Regions":
        counts = np.array([len(regions) for regions in images])
        mask = np.arange(counts.max()) < counts[:, None]
        features = np.zeros((*mask.shape, images[0].shape[1]), dtype=np.float32)
        for row, regions in zip(features, images, strict=True):
            row[: len(regions)] = regions
        return cls(send(torch.from_numpy(features), device), send(torch.from_numpy(mask), device))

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
        steps = max(len(sentence) for group in images for sentence in group)
        tokens = np.zeros((len(images), width, max(1, steps)), dtype=np.int64)
        lengths = np.zeros((len(images), width), dtype=np.int64)
        for image, group in enumerate(images):
            for place, sentence in enumerate(group):
                tokens[image, place, : len(sentence)] = sentence
                lengths[image, place] = len(sentence)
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

    def spread(self, per_caption: Tensor) -> Tensor:
        """[images, width] -> each target's own caption's value."""
        return per_caption.flatten().index_select(0, self.positions // self.inputs.shape[-1])


@dataclass(frozen=True)
class Batch:
    epoch: int
    images: list[int]  # places in the split
    regions: Regions
    captions: Forced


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
        return Regions.pad([self.store.read(self.examples[n].id) for n in images], self.device)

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
        epoch, place = divmod(step, self.per_epoch)
        if epoch not in self._orders:
            order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.split))
            self._orders = {epoch: order.tolist()}
        images = self._orders[epoch][place * self.batch_size : (place + 1) * self.batch_size]
        random = np.random.default_rng([self.seed, 1, step])
        captions = Sentences.pad([self._draw(image, random) for image in images])
        forced = Forced.of(captions, self.split.vocabulary.start, self.split.device)
        return Batch(epoch, images, self.split.regions(images), forced)

    def _draw(self, image: int, random: np.random.Generator) -> list[list[int]]:
        """A run of consecutive captions, or draws with replacement if there are too few."""
        captions, wanted = self.split.encoded(image), self.captions_per_image
        if len(captions) >= wanted:
            first = random.integers(len(captions) - wanted + 1)
            drawn = captions[first : first + wanted]
        else:
            drawn = [captions[n] for n in random.integers(len(captions), size=wanted)]
        return [[*caption[: self.max_words], self.split.vocabulary.end] for caption in drawn]
