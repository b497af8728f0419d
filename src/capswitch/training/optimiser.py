"""Adam with clipping by value, whose state is plain tensors, and its learning rates."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """PyTorch's fused kernel. Its class would import the compiler, at seconds for every job."""

    def __init__(
        self, weights: Iterable[Tensor], *, clip: float, beta2: float = 0.999, eps: float = 1e-8
    ) -> None:
        self.weights = list(weights)
        self.clip, self.beta2, self.eps = clip, beta2, eps
        self.means = [torch.zeros_like(weight) for weight in self.weights]
        self.squares = [torch.zeros_like(weight) for weight in self.weights]
        self.steps = [weight.new_zeros(()) for weight in self.weights]

    def apply(self, gradients: list[Tensor], lr: float) -> None:
        """Clips the gradients in place."""
        with torch.no_grad():
            if gradients[0].is_cuda:  # two kernels in all, and not one for each tensor
                torch._foreach_clamp_min_(gradients, -self.clip)
                torch._foreach_clamp_max_(gradients, self.clip)
            else:
                for each in gradients:
                    each.clamp_(-self.clip, self.clip)
            adam(
                self.weights,
                gradients,
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=self.beta2,
                lr=lr,
                weight_decay=0.0,
                eps=self.eps,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Tensor]:
        return {str(n): each for n, each in enumerate([*self.means, *self.squares, *self.steps])}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])


@dataclass(frozen=True)
class Schedule:
    """`lr` is the highest rate of every kind.

    constant: `lr`.
    step:     times `decay` every `decay_every` epochs, counted from epoch `decay_after`.
    noam:     up to `lr` over `warmup_steps`, then down with the root of the step.
    plateau:  times `decay` whenever more than `patience` validations in a row bring no gain.
    """

    lr: float
    schedule: str = "constant"
    decay: float = 0.8
    decay_every: int = 3
    decay_after: int = 0
    warmup_steps: int = 20_000
    patience: int = 3

    def rate(self, step: int, epoch: int, scores: list[float]) -> float:
        """Steps and epochs count from 0. `scores` are the validations so far."""
        if self.schedule == "step":
            return self.lr * self.decay ** (max(0, epoch - self.decay_after) // self.decay_every)
        if self.schedule == "noam":
            warmed = (step + 1) / self.warmup_steps
            return self.lr * min(warmed, float(warmed**-0.5))
        if self.schedule == "plateau":
            return self.lr * self.decay ** self._plateaus(scores)
        return self.lr

    def _plateaus(self, scores: list[float]) -> int:
        plateaus, waited, best = 0, 0, float("-inf")
        for score in scores:
            waited = 0 if score > best else waited + 1
            best = max(best, score)
            if waited > self.patience:
                plateaus, waited = plateaus + 1, 0
        return plateaus
