"""The processes that train one model together. This team has one member."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from capswitch.data.batches import Batch
from capswitch.training.objective import Objective, Outcome

Value = TypeVar("Value")


class Step(nn.Module):
    """An objective as a model's forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, model: nn.Module, objective: Objective[Any]) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, batch: Batch) -> Outcome:
        return self.objective(self.model, batch)


class Team:
    rank = 0  # rank 0 leads: it alone writes files
    size = 1

    def wrap(self, step: Step) -> Callable[[Batch], Outcome]:
        return step

    def gradients(self, outcome: Outcome, batch: Batch, weights: list[Tensor]) -> list[Tensor]:
        """Those of the whole batch, the same for every member."""
        return [each.contiguous() for each in torch.autograd.grad(outcome.loss, weights)]

    def any(self, flag: bool) -> bool:
        return flag

    def leaders(self, value: Value) -> Value:
        return value
