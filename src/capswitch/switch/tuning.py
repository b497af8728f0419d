"""A tuning is one cell of the grid: a loss for the classifier, with its settings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import product

from torch import Tensor

from capswitch.models.classifier import Classifier
from capswitch.switch import TUNINGS
from capswitch.tables import resolve


@dataclass(frozen=True)
class Tuning(ABC):
    """Each field is an axis of the grid, and a list under `finetune` in params.yaml."""

    lr: float

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor, frozen_logits: Callable[[], Tensor]) -> Tensor:
        """Logits are [targets, vocabulary]. The frozen ones are computed if anyone asks."""

    @abstractmethod
    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        """The classifiers to decode with, by the method's name in the results."""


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
