"""What the training loop asks of an objective, and what an objective is built from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypedDict, TypeVar

from torch import Tensor, nn

from capswitch.data.batches import Batch, Batches

Model = TypeVar("Model", bound=nn.Module)


class Outcome(NamedTuple):
    """What an objective returns for a batch."""

    loss: Tensor
    logged: dict[str, Tensor]  # scalars for the learning curve, left on the device
    targets: int = 1  # how many the loss is the mean of; sets each process's share of the gradient


class Objective(ABC, Generic[Model]):
    """A loss for the training loop, which calls `trained_with`, `prepare` and `state` once each."""

    def trained_with(self, model: Model) -> list[Tensor]:
        """Create and return any weights that the loop is to train and save beside the model's."""
        return []

    def prepare(self, model: Model, batches: Batches) -> None:
        """Build tables or reward models. `model` has its starting weights, also on a resume."""

    def state(self) -> dict[str, Tensor]:
        """Return the tensors that the objective changes. A checkpoint restores them in place."""
        return {}

    @abstractmethod
    def __call__(self, model: Model, batch: Batch) -> Outcome:
        """Return the batch's loss, and the scalars to log."""


class RlOptions(TypedDict, total=False):
    """The arguments of SelfCritical."""

    baseline: str
    samples: int
    max_steps: int


class CeOptions(TypedDict, total=False):
    """The arguments of CrossEntropy."""

    label_smoothing: float
    sampling_increase: float
    sampling_every: int
    sampling_max: float


@dataclass(frozen=True)
class Setup:
    """What a study hands to the constructor of every registered objective."""

    rl: RlOptions = field(default_factory=lambda: RlOptions())
    ce: CeOptions = field(default_factory=lambda: CeOptions())
    aids: Mapping[str, Path] = field(default_factory=dict)  # a folder for each name in `needs`
