"""A tuning is one cell of the grid: a loss for the classifier, with its settings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import product

import torch
from torch import Tensor

from capswitch.models.classifier import Classifier
from capswitch.switch import TUNINGS
from capswitch.tables import resolve

# Slopes are taken just inside 0 and 1, where they may be infinite.
_LEAST, _MARGIN = 1e-30, 1e-7


@dataclass(frozen=True)
class Tuning(ABC):
    """Each field is an axis of the grid, and a list under `finetune` in params.yaml."""

    @abstractmethod
    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        """The classifiers to decode with, by the method's name in the results."""


@dataclass(frozen=True)
class Trained(Tuning):
    lr: float

    @property
    def frozen_weight(self) -> float:
        """How much of the frozen classifier's logits is added while training."""
        return 0.0

    def word_loss(self, probability: Tensor) -> Tensor:
        """Of each true word's probability."""
        return -probability.log()

    def factors(self, probability: Tensor) -> Tensor:
        """The gradient of `word_loss`, over that of cross-entropy."""
        if type(self).word_loss is Trained.word_loss:
            return torch.ones_like(probability)
        inside = probability.clamp(_LEAST, 1 - _MARGIN).requires_grad_()
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(self.word_loss(inside).sum(), inside)
        return -inside.detach() * slope


def grid_cells(names: Sequence[str], axes: Mapping[str, Sequence[float]]) -> dict[str, Tuning]:
    """Every combination, under a name such as 'wft-lr0.001-beta_prime1.0'."""
    cells = {}
    for name in names:
        kind = resolve(TUNINGS, name)
        for values in product(*(axes[axis.name] for axis in fields(kind))):
            cell = kind(*values)
            cells["-".join([name, *(f"{key}{value}" for key, value in asdict(cell).items())])] = (
                cell
            )
    return cells
