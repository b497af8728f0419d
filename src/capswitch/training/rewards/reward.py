"""Rewards score sampled captions. The loop never differentiates them."""

import re
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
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

    def texts(self, samples: Sentences) -> list[list[str]]:
        """Return each image's sampled captions as text."""
        decode = self.split.vocabulary.decode
        return [[decode(ids) for ids in captions] for captions in samples.tokens.tolist()]


def rewards_of(reward: Reward, samples: Sentences, batch: Batch) -> Tensor:
    """Call a reward, which may be a plug-in's, and return floats on the samples' device."""
    values = torch.as_tensor(reward(samples, batch), device=samples.tokens.device)
    if values.shape != samples.lengths.shape:  # which could broadcast, and so train in silence
        raise CapswitchError(
            f"The reward {type(reward).__name__} gave the shape {list(values.shape)}. Return a "
            f"number for each caption, [images, samples], which is {list(samples.lengths.shape)}."
        )
    return values if values.is_floating_point() else values.float()


class WeightedSum(Reward):
    """The sum of (weight, reward) terms. A term of weight 0 is never computed.

    After a call, `term_means` has each term's mean before weighting, by the name of its curve.
    """

    def __init__(self, *terms: tuple[float, Reward]) -> None:
        self.terms = [(weight, reward) for weight, reward in terms if weight != 0]
        self.term_means: dict[str, Tensor] = {}

    def prepare(self, batches: Batches) -> None:
        for _, reward in self.terms:
            reward.prepare(batches)

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        self.term_means = {}
        weighted = []
        for weight, reward in self.terms:
            values = rewards_of(reward, samples, batch)
            weighted.append(weight * values)
            if isinstance(reward, WeightedSum):
                for name, mean in reward.term_means.items():
                    self._keep_mean(name, mean)
            else:
                self._keep_mean(_curve_name(reward), values.float().mean())
        if not weighted:
            return torch.zeros_like(samples.lengths, dtype=torch.float32)
        return torch.stack(weighted).sum(0)

    def _keep_mean(self, name: str, mean: Tensor) -> None:
        """Add to `term_means`. A name that is taken gets a number, as in 'reward_cider_2'."""
        free_name, number = name, 1
        while free_name in self.term_means:
            number += 1
            free_name = f"{name}_{number}"
        self.term_means[free_name] = mean


def _curve_name(reward: Reward) -> str:
    """Return 'reward_cider' for a CiderReward, and 'reward_max_cider' for a MaxCider."""
    class_name = type(reward).__name__.removesuffix("Reward").strip("_")
    return "reward_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name).lower()
