"""RL with the cross-entropy loss kept beside it, and cross-entropy alone."""

from capswitch.data.batches import Batch
from capswitch.kinds import Share
from capswitch.models.captioner import Captioner
from capswitch.training.cross_entropy import CrossEntropy
from capswitch.training.objective import Outcome
from capswitch.training.self_critical import SelfCritical
from capswitch.training.setup import Setup


class JointCe(SelfCritical):
    def __init__(self, setup: Setup, *, rl_weight: Share = 0.2) -> None:
        super().__init__(**setup.rl)
        self.rl_weight, self.cross_entropy = rl_weight, CrossEntropy()

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        if self.rl_weight == 0:
            return self.cross_entropy(model, batch)
        policy = super().__call__(model, batch)
        if self.rl_weight == 1:
            return policy
        forced = self.cross_entropy(model, batch).loss
        loss = self.rl_weight * policy.loss + (1 - self.rl_weight) * forced
        return Outcome(loss, policy.logged | {"ce_loss": forced}, policy.targets)


class OnlyCe(CrossEntropy):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
