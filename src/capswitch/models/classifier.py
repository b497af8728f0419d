"""The last layer of a captioner: the only part that the switch changes."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.models.stepwise import linear


class Classifier(NamedTuple):
    weight: Tensor  # [vocabulary, hidden]
    bias: Tensor  # [vocabulary]

    def __call__(self, hidden: Tensor) -> Tensor:
        """Logits in float32, whatever precision the product had."""
        return linear(hidden, self.weight, self.bias).float()

    def plus(self, other: "Classifier", times: float) -> "Classifier":
        """The one classifier whose logits are ours plus `times` the other's."""
        return Classifier(self.weight + times * other.weight, self.bias + times * other.bias)

    def in_budget(self, gigabytes: float, copies: int = 1) -> int:
        """How many of its size fit, if each takes so many copies. One always does."""
        return max(1, int(gigabytes * 1e9 / (copies * self.weight.nbytes)))

    def copy(self) -> "Classifier":
        return Classifier(self.weight.detach().clone(), self.bias.detach().clone())

    def save(self, path: Path) -> None:
        write_tensors(path, "classifier", self._asdict())

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Classifier":
        tensors, _ = read_tensors(path, "classifier")
        return cls(tensors["weight"].to(device), tensors["bias"].to(device))
