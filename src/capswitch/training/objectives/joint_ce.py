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
    """A mix of the SCST loss and cross-entropy, where `rl_weight` is the share of the former."""

    def __init__(self, setup: Setup, *, rl_weight: Share = 0.2) -> None:
        super().__init__(**setup.rl)
        self.rl_weight = rl_weight
        self.cross_entropy = CrossEntropy()

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        if self.rl_weight == 0:
            return self.cross_entropy(model, batch)
        rl_outcome = super().__call__(model, batch)
        if self.rl_weight == 1:
            return rl_outcome
        ce_loss = self.cross_entropy(model, batch).loss
        loss = self.rl_weight * rl_outcome.loss + (1 - self.rl_weight) * ce_loss
        return Outcome(loss, rl_outcome.logged | {"ce_loss": ce_loss}, rl_outcome.targets)


@objective("only_ce", label="Only CE", version=1)
class OnlyCe(CrossEntropy):
    """Plain cross-entropy in place of RL, with no label smoothing and no scheduled sampling."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
