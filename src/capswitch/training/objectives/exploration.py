"""The baselines of Shi et al. (2021): SCST with a bonus for exploring, or with a mixed reward.

SCST is self-critical sequence training (Rennie et al. 2017), which `SelfCritical` implements.
"""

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

_HASH_BITS = 32
_COUNTERS_PER_IMAGE = 1024  # hashes share a counter where they agree modulo the table's size


@objective("entropy", label="Entropy bonus", version=1, select="human_curve")
class Entropy(SelfCritical):
    """SCST, with `eta` times the mean entropy of the next word taken off the loss."""

    def __init__(self, setup: Setup, *, eta: Weight = 0.003) -> None:
        super().__init__(**setup.rl)
        self.eta = eta

    def outcome(self, rollout: Rollout, rewards: Tensor, advantages: Tensor) -> Outcome:
        loss, logged, targets = super().outcome(rollout, rewards, advantages)
        log_probs = rollout.logits.log_softmax(-1)
        entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
        return Outcome(loss - self.eta * entropy, logged | {"entropy": entropy}, targets)


@objective("count_bonus", label="Count bonus", version=1, select="human_curve")
class CountBonus(SelfCritical):
    """SCST with a bonus for hidden states that are seldom reached (Tang et al. 2017).

    Visits are counted by SimHash: the side that a state lies on, for each of 32 random planes.
    """

    def __init__(self, setup: Setup, *, eta: Weight = 0.1) -> None:
        super().__init__(**setup.rl)
        self.eta = eta
        if self.samples > 1:  # a greedy caption would have no bonus in its reward
            self.baseline = "leave_one_out"

    def prepare(self, model: Captioner, batches: Batches) -> None:
        """Draw the hash's random planes, and start every count of visits at 0."""
        super().prepare(model, batches)
        device = batches.split.device
        self.planes = torch.randn(model.body.hidden_size, _HASH_BITS).to(device)
        self.bit_values = (2 ** torch.arange(_HASH_BITS)).to(device)
        counter_count = _COUNTERS_PER_IMAGE * len(batches.split) + 1
        self.visits = torch.zeros(counter_count, dtype=torch.int32, device=device)

    def state(self) -> dict[str, Tensor]:
        return {"visits": self.visits}

    def rewards(self, rollout: Rollout, batch: Batch) -> Tensor:
        """Count the visits, and add each caption's mean of 1 / sqrt(visits) to its reward."""
        bits = rollout.hidden.float() @ self.planes > 0
        counters = (bits * self.bit_values).sum(-1) % len(self.visits)  # [targets]
        self.visits.index_add_(0, counters, torch.ones_like(counters, dtype=torch.int32))
        token_bonuses = self.visits[counters].float().rsqrt()
        bonuses = rollout.forced.total(token_bonuses) / rollout.sentences.lengths
        return super().rewards(rollout, batch) + self.eta * bonuses


@objective("weighted_reward", label="Weighted reward", version=1, select="human_curve")
class WeightedReward(SelfCritical):
    """SCST on a mix of CIDEr and max-CIDEr, where `alpha` is the share of the latter.

    Max-CIDEr scores a caption against its best reference, where CIDEr takes the mean over all.
    """

    def __init__(self, setup: Setup, *, alpha: Share = 0.5) -> None:
        reward = WeightedSum((1 - alpha, CiderReward()), (alpha, MaxCider()))
        super().__init__(reward, **setup.rl)
