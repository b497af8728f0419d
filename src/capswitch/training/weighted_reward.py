"""On-policy SCST on a mix of CIDEr and max-CIDEr."""

from capswitch.kinds import Share
from capswitch.training.rewards import CiderReward, MaxCider, WeightedSum
from capswitch.training.self_critical import SelfCritical
from capswitch.training.setup import Setup


class WeightedReward(SelfCritical):
    SELECT = "human_curve"

    def __init__(self, setup: Setup, *, alpha: Share = 0.5) -> None:
        super().__init__(WeightedSum((1 - alpha, CiderReward()), (alpha, MaxCider())), **setup.rl)
