"""What the training loop asks of an objective, and what an objective is built from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypedDict, TypeVar

import torch
from torch import Tensor, nn

from capswitch.core.errors import CapswitchError
from capswitch.core.tensor_files import read_tensors
from capswitch.data.batches import Batch, Batches
from capswitch.models.matching.retriever import Listener
from capswitch.models.matching.reward_model import RewardModel
from capswitch.training.files import AID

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
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def listener(self) -> Listener:
        """Load the study's listener onto the device, in evaluation mode."""
        return Listener.load(self._folder("listener"), self.device)

    def reward_model(self) -> RewardModel:
        """Load `comparisons.reward_model`, tuned for grammar, in the same way."""
        return RewardModel.load(self._folder("reward_model"), self.device)

    def similar_images(self) -> dict[str, Tensor]:
        """Return two tensors on the CPU, with a row for each training image.

        "similar" has the indices of its nearest others, and "between" the CIDEr of each of its
        references against theirs.
        """
        return read_tensors(self._folder("similar_images") / AID, "similar images")[0]

    def entailment(self) -> dict[str, Tensor]:
        """Return two tensors on the CPU, with a row for each training image.

        "entails" has the probability for each premise and hypothesis among its references, and
        "counts" the number of its references.
        """
        return read_tensors(self._folder("entailment") / AID, "entailment")[0]

    def _folder(self, need: str) -> Path:
        if need not in self.aids:
            raise CapswitchError(f'Add needs=["{need}"] to @objective, so that the study makes it.')
        return self.aids[need]
