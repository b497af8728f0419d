"""NLI (Shi et al. 2021): references that entail the others count for more."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Batches
from capswitch.kinds import Fraction
from capswitch.models.captioner import Captioner
from capswitch.tensor_files import read_tensors
from capswitch.training.cross_entropy import CrossEntropy
from capswitch.training.files import AID
from capswitch.training.objective import Outcome
from capswitch.training.rewards import WeightedCider
from capswitch.training.self_critical import SelfCritical
from capswitch.training.setup import Setup


class Nli(SelfCritical):
    NEEDS = ("entailment",)
    PRETRAINING = ("ranked_ce", "ce_damping")

    def __init__(
        self, setup: Setup, *, ce_damping: Fraction = 0.95, rl_damping: Fraction = 0.1
    ) -> None:
        stored, _ = read_tensors(setup.aids["entailment"] / AID, "entailment")
        entails, counts = stored["entails"], stored["counts"]
        weights = page_rank(entails, counts, rl_damping) * counts[:, None]
        super().__init__(WeightedCider(weights), **setup.rl)
        self.setup, self.chances = setup, page_rank(entails, counts, ce_damping)

    def ranked_ce(self) -> CrossEntropy:
        return RankedCrossEntropy(self.chances, **self.setup.ce)


def page_rank(entails: Tensor, counts: Tensor, damping: float) -> Tensor:
    """From [images, premise, hypothesis] to each reference's share, [images, references].

    Where entailment runs one way only, an edge leads back to the premise, which says more.
    """
    real = torch.arange(entails.shape[1]) < counts[:, None]
    even = real.double() / counts[:, None]
    edges = (entails * ((entails > 0.5) & (entails.mT < 0.5))).double()  # [images, to, from]
    leaving = edges.sum(1, keepdim=True)
    moves = torch.where(leaving > 0, edges / leaving, even[..., None])
    system = torch.eye(entails.shape[1]) - damping * moves
    shares: Tensor = torch.linalg.solve(system, (1 - damping) * even)
    return (shares * real).float()


class RankedCrossEntropy(CrossEntropy):
    """Draws each image's captions by their rank, with replacement."""

    def __init__(self, chances: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self.chances = chances

    def prepare(self, model: Captioner, batches: Batches) -> None:
        self.batches = batches

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        picks = self.chances[batch.images].multinomial(len(batch.picks[0]), True).tolist()
        captions = self.batches.captions(batch.images, picks)
        return super().__call__(model, replace(batch, picks=picks, captions=captions))
