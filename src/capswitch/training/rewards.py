"""Rewards score sampled captions. The loop never differentiates them."""

from abc import ABC, abstractmethod

from torch import Tensor

from capswitch.data.batches import Batch, Batches, Sentences
from capswitch.metrics.cider_d import CiderD


class Reward(ABC):
    @abstractmethod
    def prepare(self, batches: Batches) -> None: ...

    @abstractmethod
    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        """[images, samples]."""


class CiderReward(Reward):
    """CIDEr-D with the end token as a word, so that 'a dog on a bed with a' loses."""

    def prepare(self, batches: Batches) -> None:
        self.split, self.max_words = batches.split, batches.max_words
        corpus = (self._ended(image) for image in range(len(self.split)))
        self.cider = CiderD(corpus, len(self.split.vocabulary), self.split.device)

    def _ended(self, image: int) -> list[list[int]]:
        return [[*caption, self.split.vocabulary.end] for caption in self.split.encoded(image)]

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        # A reference that is cut short loses its end token: it did not end there.
        cut = [[each[: self.max_words] for each in self._ended(image)] for image in batch.images]
        return self.cider(samples, Sentences.pad(cut).to(self.split.device))
