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
    loss: Tensor
    logged: dict[str, Tensor]  # scalars, left on the device
    targets: int = 1  # how many the loss is the mean of


class Objective(ABC, Generic[Model]):
    def trained_with(self, model: Model) -> list[Tensor]:
        """Make any weights of its own that the loop is to train and save with the model's."""
        return []

    def prepare(self, model: Model, batches: Batches) -> None:
        """Build tables or reward models. Sees the starting weights, also when a run resumes."""

    def state(self) -> dict[str, Tensor]:
        """What it changes as it runs. A checkpoint saves these, and restores them in place."""
        return {}

    @abstractmethod
    def __call__(self, model: Model, batch: Batch) -> Outcome: ...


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
    rl: RlOptions = field(default_factory=lambda: RlOptions())
    ce: CeOptions = field(default_factory=lambda: CeOptions())
    aids: Mapping[str, Path] = field(default_factory=dict)  # a folder for each thing that it needs
