"""Rewards score sampled captions. The loop never differentiates them."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Batches, Sentences


class Reward(ABC):
    """A score for sampled captions, which `SelfCritical` trains the model to raise."""

    def prepare(self, batches: Batches) -> None:
        """Get ready to score captions of these batches' images. It is called once, before any."""
        self.split = batches.split
        self.max_words = batches.max_words

    @abstractmethod
    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        """Return the reward of each sampled caption: [images, samples]."""


class WeightedSum(Reward):
    """The sum of (weight, reward) terms. A term of weight 0 is never computed."""

    def __init__(self, *terms: tuple[float, Reward]) -> None:
        self.terms = [(weight, reward) for weight, reward in terms if weight != 0]

    def prepare(self, batches: Batches) -> None:
        for _, reward in self.terms:
            reward.prepare(batches)

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        values = [weight * reward(samples, batch) for weight, reward in self.terms]
        return torch.stack(values).sum(0)
