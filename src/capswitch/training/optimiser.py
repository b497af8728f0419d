"""Adam with clipping by value, whose state is plain tensors, and its learning rates."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Adam on PyTorch's fused kernel, with each gradient value clipped to [-clip, clip].

    `torch.optim.Adam` would import the compiler, which costs every job seconds.
    """

    def __init__(
        self, weights: Iterable[Tensor], *, clip: float, beta2: float = 0.999, eps: float = 1e-8
    ) -> None:
        self.weights = list(weights)
        self.clip = clip
        self.beta2 = beta2
        self.eps = eps
        self.exp_avg = [torch.zeros_like(weight) for weight in self.weights]
        self.exp_avg_sq = [torch.zeros_like(weight) for weight in self.weights]
        self.steps = [weight.new_zeros(()) for weight in self.weights]

    def apply(self, gradients: list[Tensor], lr: float) -> None:
        """Clip the gradients in place, one for each weight, and take a step with them."""
        with torch.no_grad():
            if gradients[0].is_cuda:  # two kernels in all, and not one for each tensor
                torch._foreach_clamp_min_(gradients, -self.clip)
                torch._foreach_clamp_max_(gradients, self.clip)
            else:
                for gradient in gradients:
                    gradient.clamp_(-self.clip, self.clip)
            adam(
                params=self.weights,
                grads=gradients,
                exp_avgs=self.exp_avg,
                exp_avg_sqs=self.exp_avg_sq,
                max_exp_avg_sqs=[],
                state_steps=self.steps,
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
        """Return the state's tensors, numbered in the order that stored checkpoints have."""
        tensors = [*self.exp_avg, *self.exp_avg_sq, *self.steps]
        return {str(index): tensor for index, tensor in enumerate(tensors)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in self.state_dict().items():
            tensor.copy_(state[key])


@dataclass(frozen=True)
class Schedule:
    """The learning rate at each step, which is never above `lr`. The kinds of `schedule` are:

    constant: `lr`.
    step:     times `decay` every `decay_every` epochs, counted from epoch `decay_after`.
    noam:     up to `lr` over `warmup_steps`, then down with the inverse square root of the step.
    plateau:  times `decay` whenever more than `patience` validations in a row bring no gain.
    """

    lr: float
    schedule: str
    decay: float
    decay_every: int
    decay_after: int
    warmup_steps: int
    patience: int

    def rate(self, step: int, epoch: int, scores: list[float]) -> float:
        """Return the learning rate. Steps and epochs count from 0; `scores` are the validations."""
        if self.schedule == "step":
            decays = max(0, epoch - self.decay_after) // self.decay_every
            return self.lr * self.decay**decays
        if self.schedule == "noam":
            warmup_share = (step + 1) / self.warmup_steps
            return self.lr * min(warmup_share, float(warmup_share**-0.5))
        if self.schedule == "plateau":
            return self.lr * self.decay ** self._count_plateaus(scores)
        return self.lr

    def _count_plateaus(self, scores: list[float]) -> int:
        """Return how often `ReduceLROnPlateau` would have lowered the rate by now."""
        plateaus = 0
        without_gain = 0
        best = float("-inf")
        for score in scores:
            without_gain = 0 if score > best else without_gain + 1
            best = max(best, score)
            if without_gain > self.patience:
                plateaus += 1
                without_gain = 0
        return plateaus
