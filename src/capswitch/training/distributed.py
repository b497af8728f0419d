"""A team of processes that torchrun has started."""

from collections.abc import Callable

import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from capswitch.data.batches import Batch
from capswitch.training.objective import Outcome
from capswitch.training.team import Step, Team, Value


class Distributed(Team):
    def __init__(self, device: torch.device) -> None:
        # Counts and flags travel between hosts, so that no GPU is waited for.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def wrap(self, step: Step) -> Callable[[Batch], Outcome]:
        return DistributedDataParallel(step)

    def gradients(self, outcome: Outcome, batch: Batch, weights: list[Tensor]) -> list[Tensor]:
        # DDP averages over processes, but the loss is a mean over all their targets.
        own = outcome.targets * batch.counts
        for weight in weights:
            weight.grad = None
        (outcome.loss * (own * self.size / self._sum(own))).backward()
        return [weight.grad for weight in weights if weight.grad is not None]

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
