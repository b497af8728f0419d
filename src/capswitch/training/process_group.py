"""The processes that train one model together: one alone, or those that torchrun has started."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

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


class ProcessGroup:
    """This one has a single member."""

    rank = 0  # rank 0 leads: it alone writes files
    size = 1

    def wrap(self, step: Step) -> Callable[[Batch], Outcome]:
        return step

    def gradients(self, outcome: Outcome, batch: Batch, weights: list[Tensor]) -> list[Tensor]:
        """Return the whole batch's gradients. A weight that the loss does not use gets zeros."""
        gradients = torch.autograd.grad(outcome.loss, weights, materialize_grads=True)
        return [each.contiguous() for each in gradients]

    def any(self, flag: bool) -> bool:
        return flag

    def leaders(self, value: Value) -> Value:
        return value


class Distributed(ProcessGroup):
    """Those that torchrun has started."""

    def __init__(self, device: torch.device) -> None:
        # Counts and flags travel between hosts, so that no GPU is waited for.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def wrap(self, step: Step) -> Callable[[Batch], Outcome]:
        return DistributedDataParallel(step, find_unused_parameters=True)

    def gradients(self, outcome: Outcome, batch: Batch, weights: list[Tensor]) -> list[Tensor]:
        # DDP averages over processes, but the loss is a mean over all their targets.
        own = outcome.targets * batch.counts
        for weight in weights:
            weight.grad = None
        (outcome.loss * (own * self.size / self._sum(own))).backward()
        return [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]

    def any(self, flag: bool) -> bool:
        return self._sum(flag) > 0

    def leaders(self, value: Value) -> Value:
        box = [value]
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def _sum(self, count: int) -> int:
        total = torch.tensor([int(count)])
        distributed.all_reduce(total)
        return int(total)
