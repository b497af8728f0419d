"""Count-based exploration (Tang et al. 2017): a bonus for hidden states that are seldom reached."""

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Batches
from capswitch.kinds import Weight
from capswitch.models.captioner import Captioner
from capswitch.training.self_critical import Rollout, SelfCritical
from capswitch.training.setup import Setup

_BITS = 32
_COUNTERS_PER_IMAGE = 1024  # codes share a counter where they agree modulo the table's size


class CountBonus(SelfCritical):
    SELECT = "human_curve"

    def __init__(self, setup: Setup, *, eta: Weight = 0.1) -> None:
        super().__init__(**setup.rl)
        self.eta = eta
        if self.samples > 1:  # a greedy caption would have no bonus in its reward
            self.baseline = "leave_one_out"

    def prepare(self, model: Captioner, batches: Batches) -> None:
        super().prepare(model, batches)
        device, size = batches.split.device, _COUNTERS_PER_IMAGE * len(batches.split) + 1
        self.planes = torch.randn(model.body.hidden_size, _BITS).to(device)
        self.bit_values = (2 ** torch.arange(_BITS)).to(device)
        self.visits = torch.zeros(size, dtype=torch.int32, device=device)

    def state(self) -> dict[str, Tensor]:
        return {"visits": self.visits}

    def rewards(self, rollout: Rollout, batch: Batch) -> Tensor:
        sides = rollout.hidden.float() @ self.planes > 0
        codes = (sides * self.bit_values).sum(-1) % len(self.visits)
        self.visits.index_add_(0, codes, torch.ones_like(codes, dtype=torch.int32))
        bonus = rollout.forced.total(self.visits[codes].float().rsqrt()) / rollout.sentences.lengths
        return super().rewards(rollout, batch) + self.eta * bonus
