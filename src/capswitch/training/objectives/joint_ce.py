"""RL with the cross-entropy loss kept beside it, and cross-entropy alone."""

from capswitch.core.param_types import Share
from capswitch.core.registry import objective
from capswitch.data.batches import Batch
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Outcome, Setup
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical


@objective("joint_ce", label="Joint CE", version=1)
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


@objective("only_ce", label="Only CE", version=1)
class OnlyCe(CrossEntropy):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
