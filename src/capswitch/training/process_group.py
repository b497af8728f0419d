"""The processes that train one model together: one alone, or those that torchrun has started."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from capswitch.data.batches import Batch
from capswitch.training.objective import Objective, Outcome

Value = TypeVar("Value")


class ObjectiveModule(nn.Module):
    """An objective as a model's forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, model: nn.Module, objective: Objective[Any]) -> None:
        super().__init__()
        self.model = model
        self.objective = objective

    def forward(self, batch: Batch) -> Outcome:
        return self.objective(self.model, batch)


class ProcessGroup:
    """A single process that trains alone. `Distributed` is the same for several."""

    rank = 0  # only rank 0 writes files
    size = 1

    def wrap(self, module: ObjectiveModule) -> Callable[[Batch], Outcome]:
        """Return the forward pass that the loop is to call."""
        return module

    def gradients(self, outcome: Outcome, batch: Batch, weights: list[Tensor]) -> list[Tensor]:
        """Return the whole batch's gradients. A weight that the loss does not use gets zeros."""
        gradients = torch.autograd.grad(outcome.loss, weights, materialize_grads=True)
        return [gradient.contiguous() for gradient in gradients]

    def any(self, flag: bool) -> bool:
        """Return whether the flag is set in any process."""
        return flag

    def broadcast(self, value: Value) -> Value:
        """Return the value that rank 0 has, in every process."""
        return value


class Distributed(ProcessGroup):
    """The processes that torchrun has started. Each takes a part of every batch."""

    def __init__(self, device: torch.device) -> None:
        # Counts and flags travel between CPUs, so that no GPU is waited for.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        self.rank = distributed.get_rank()
        self.size = distributed.get_world_size()

    def wrap(self, module: ObjectiveModule) -> Callable[[Batch], Outcome]:
        return DistributedDataParallel(module, find_unused_parameters=True)

    def gradients(self, outcome: Outcome, batch: Batch, weights: list[Tensor]) -> list[Tensor]:
        # DDP averages over processes, but the loss is a mean over all their targets.
        local_targets = outcome.targets if batch.is_real else 0
        scale = local_targets * self.size / self._sum_over_processes(local_targets)
        for weight in weights:
            weight.grad = None
        (outcome.loss * scale).backward()
        return [
            torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights
        ]

    def any(self, flag: bool) -> bool:
        return self._sum_over_processes(flag) > 0

    def broadcast(self, value: Value) -> Value:
        objects = [value]
        distributed.broadcast_object_list(objects, device=torch.device("cpu"))
        return objects[0]

    def _sum_over_processes(self, count: int) -> int:
        total = torch.tensor([int(count)])
        distributed.all_reduce(total)
        return int(total)
