"""SCST that is also paid for the entropy of each next word."""

from torch import Tensor

from capswitch.kinds import Weight
from capswitch.training.objective import Outcome
from capswitch.training.self_critical import Rollout, SelfCritical
from capswitch.training.setup import Setup


class Entropy(SelfCritical):
    SELECT = "human_curve"

    def __init__(self, setup: Setup, *, eta: Weight = 0.003) -> None:
        super().__init__(**setup.rl)
        self.eta = eta

    def outcome(self, rollout: Rollout, rewards: Tensor, advantages: Tensor) -> Outcome:
        loss, logged, targets = super().outcome(rollout, rewards, advantages)
        log_probs = rollout.logits.log_softmax(-1)
        entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
        return Outcome(loss - self.eta * entropy, logged | {"entropy": entropy}, targets)
