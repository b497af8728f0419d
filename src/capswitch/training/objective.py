"""What the training loop asks of an objective."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor, nn

from capswitch.data.batches import Batch, Batches

Model = TypeVar("Model", bound=nn.Module)


class Outcome(NamedTuple):
    loss: Tensor
    logged: dict[str, Tensor]  # scalars, left on the device
    targets: int = 1  # how many the loss is the mean of


class Objective(ABC, Generic[Model]):
    def prepare(self, model: Model, batches: Batches) -> None:
        """Build tables or reward models. Sees the starting weights, also when a run resumes."""

    def state(self) -> dict[str, Tensor]:
        """What it changes as it runs. A checkpoint saves these, and restores them in place."""
        return {}

    @abstractmethod
    def __call__(self, model: Model, batch: Batch) -> Outcome: ...
