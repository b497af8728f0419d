"""CIDErBtw (Wang et al. 2020): a reference counts for less if it also fits similar images."""

from typing import Any

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Sentences
from capswitch.devices import send
from capswitch.kinds import Weight
from capswitch.tensor_files import read_tensors
from capswitch.training.cross_entropy import CrossEntropy, smoothed_loss
from capswitch.training.files import AID
from capswitch.training.rewards import CiderReward, WeightedCider, WeightedSum
from capswitch.training.self_critical import SelfCritical
from capswitch.training.setup import Setup
from capswitch.training.similar_images import between


class CiderBtw(SelfCritical):
    NEEDS = ("similar_images",)
    PRETRAINING = ("weighted_ce", "lambda_w", "alpha_w")

    def __init__(
        self,
        setup: Setup,
        *,
        lambda_w: Weight = 1.5,
        alpha_w: Weight = 0.5,
        alpha_r: Weight = 0.0,
    ) -> None:
        stored, _ = read_tensors(setup.aids["similar_images"] / AID, "similar images")
        scores = stored["between"]  # [images, references]
        self.weights = lambda_w - alpha_w * scores / (scores.amax(1, keepdim=True) + 1e-8)
        terms = (1.0, WeightedCider(self.weights)), (-alpha_r, Between(stored["similar"]))
        super().__init__(WeightedSum(*terms), **setup.rl)
        self.setup = setup

    def weighted_ce(self) -> CrossEntropy:
        return WeightedCrossEntropy(self.weights, **self.setup.ce)


class Between(CiderReward):
    """The mean score against the references of the similar images."""

    def __init__(self, similar: Tensor) -> None:
        self.similar = similar

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        return between(self, samples, self.similar[batch.images])


class WeightedCrossEntropy(CrossEntropy):
    def __init__(self, weights: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self.weights = weights

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        own = send(self.weights[batch.images].gather(1, torch.tensor(batch.picks)), logits.device)
        losses = smoothed_loss(logits, batch.captions.targets, self.label_smoothing, "none")
        return (batch.captions.spread(own) * losses).mean()
