"""The last layer of a captioner: the only part that the switch changes."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.core.cpu_tuning.kernels import linear_cross_entropy
from capswitch.core.cpu_tuning.layers import linear
from capswitch.core.tensor_files import read_tensors, write_tensors


class Classifier(NamedTuple):
    """A linear layer from hidden states to logits, as two plain tensors."""

    weight: Tensor  # [vocabulary, hidden]
    bias: Tensor  # [vocabulary]

    def __call__(self, hidden: Tensor) -> Tensor:
        """Return float32 logits, even under autocast: [..., hidden] -> [..., vocabulary]."""
        return linear(self._as_input(hidden), self.weight, self.bias).float()

    def nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return each target's negative log-likelihood: [targets, hidden] -> [targets]."""
        return linear_cross_entropy(self._as_input(hidden), self.weight, self.bias, targets)

    def _as_input(self, hidden: Tensor) -> Tensor:
        """Return the hidden states in 16 bits if the weights are, as a chat model's may be."""
        return hidden if self.weight.dtype == torch.float32 else hidden.to(self.weight.dtype)

    def plus(self, other: "Classifier", times: float) -> "Classifier":
        """Return the classifier whose logits are this one's plus `times` the other's."""
        weight = (times * other.weight).add_(self.weight)  # with no third copy
        return Classifier(weight, self.bias + times * other.bias)

    def count_in_budget(self, gigabytes: float, copies: int = 1) -> int:
        """Return how many such classifiers, each held `copies` times, fit. At least one does."""
        return max(1, int(gigabytes * 1e9 / (copies * self.weight.nbytes)))

    def copy(self) -> "Classifier":
        """Return a copy that shares neither memory nor gradients with this one."""
        return Classifier(self.weight.detach().clone(), self.bias.detach().clone())

    def detached(self) -> "Classifier":
        """Return the same tensors, without gradients."""
        return Classifier(self.weight.detach(), self.bias.detach())

    def save(self, path: Path) -> None:
        write_tensors(path, "classifier", self._asdict())

    @classmethod
    def load(
        cls, path: Path, device: torch.device, dtype: torch.dtype | None = None
    ) -> "Classifier":
        tensors, _ = read_tensors(path, "classifier", dtype)
        return cls(tensors["weight"].to(device), tensors["bias"].to(device))
