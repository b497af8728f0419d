"""Rewards score sampled captions. The loop never differentiates them."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Batches, Sentences


class Reward(ABC):
    def prepare(self, batches: Batches) -> None:
        self.split, self.max_words = batches.split, batches.max_words

    @abstractmethod
    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        """[images, samples]."""


class WeightedSum(Reward):
    def __init__(self, *terms: tuple[float, Reward]) -> None:
        self.terms = [(weight, reward) for weight, reward in terms if weight]

    def prepare(self, batches: Batches) -> None:
        for _, reward in self.terms:
            reward.prepare(batches)

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        values = [weight * reward(samples, batch) for weight, reward in self.terms]
        return torch.stack(values).sum(0)
