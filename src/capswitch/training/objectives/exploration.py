"""The second paper's rivals: SCST with a bonus for exploring, or with a mixed reward."""

import torch
from torch import Tensor

from capswitch.core.param_types import Share, Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Outcome, Setup
from capswitch.training.objectives.self_critical import Rollout, SelfCritical
from capswitch.training.rewards.cider import CiderReward, MaxCider
from capswitch.training.rewards.reward import WeightedSum


@objective("entropy", label="Entropy bonus", version=1, select="human_curve")
class Entropy(SelfCritical):
    """Also paid for the entropy of each next word."""

    def __init__(self, setup: Setup, *, eta: Weight = 0.003) -> None:
        super().__init__(**setup.rl)
        self.eta = eta

    def outcome(self, rollout: Rollout, rewards: Tensor, advantages: Tensor) -> Outcome:
        loss, logged, targets = super().outcome(rollout, rewards, advantages)
        log_probs = rollout.logits.log_softmax(-1)
        entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
        return Outcome(loss - self.eta * entropy, logged | {"entropy": entropy}, targets)


_BITS = 32
_COUNTERS_PER_IMAGE = 1024  # codes share a counter where they agree modulo the table's size


@objective("count_bonus", label="Count bonus", version=1, select="human_curve")
class CountBonus(SelfCritical):
    """Tang et al. 2017: a bonus for hidden states that are seldom reached."""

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


@objective("weighted_reward", label="Weighted reward", version=1, select="human_curve")
class WeightedReward(SelfCritical):
    """A mix of CIDEr and max-CIDEr."""

    def __init__(self, setup: Setup, *, alpha: Share = 0.5) -> None:
        super().__init__(WeightedSum((1 - alpha, CiderReward()), (alpha, MaxCider())), **setup.rl)
