"""The last layer of a captioner: the only part that the switch changes."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable
from torch.nn.functional import cross_entropy

from capswitch.core.products import in_float32_on_cpu, product
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.models.stepwise import linear


class Classifier(NamedTuple):
    weight: Tensor  # [vocabulary, hidden]
    bias: Tensor  # [vocabulary]

    def __call__(self, hidden: Tensor) -> Tensor:
        """Logits in float32, whatever precision the product had."""
        return linear(hidden, self.weight, self.bias).float()

    def surprise(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Minus the log-probability of each target: [targets, hidden] -> [targets]."""
        if not in_float32_on_cpu(self.weight):
            return cross_entropy(self(hidden), targets, reduction="none")
        surprise: Tensor = _Surprise.apply(hidden, *self, targets)  # type: ignore[no-untyped-call]
        return surprise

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


class _Surprise(Function):
    """One tensor holds the logits, and then their gradient. Autograd would make four."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        errors, true_words = product(hidden, weight.T, bias), targets[:, None]
        surprise = -torch.log_softmax(errors, -1, out=errors).gather(1, true_words)
        errors.exp_().scatter_(1, true_words, torch.expm1(-surprise))
        ctx.save_for_backward(hidden, weight, errors)
        return surprise.flatten().clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, factors: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        hidden, weight, errors = ctx.saved_tensors
        each = factors[:, None]
        back = product(errors, weight).mul_(each)
        return back, product(errors.T, hidden * each), factors @ errors, None
