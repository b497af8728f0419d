"""One training loop, and the objectives and rewards that are handed to it."""

# A class's keyword-only arguments are keys of its stage in params.yaml.
OBJECTIVES = {
    "ce": "capswitch.training.cross_entropy:CrossEntropy",
    "rl": "capswitch.training.self_critical:SelfCritical",
}

# Objectives that take the place of RL, each built from a Setup. Their keyword-only arguments are
# keys under `comparisons` in params.yaml. docs/extending.md says what else a class may declare.
RETRAININGS = {
    "partial_off_policy": "capswitch.training.partial_off_policy:PartialOffPolicy",
    "entropy": "capswitch.training.entropy:Entropy",
    "count_bonus": "capswitch.training.count_bonus:CountBonus",
    "weighted_reward": "capswitch.training.weighted_reward:WeightedReward",
    "joint_ce": "capswitch.training.joint_ce:JointCe",
    "only_ce": "capswitch.training.joint_ce:OnlyCe",
    "cider_btw": "capswitch.training.cider_btw:CiderBtw",
    "nli": "capswitch.training.nli:Nli",
    "disc_cap": "capswitch.training.disc_cap:DiscCap",
    "clip_reward": "capswitch.training.clip_reward:ClipReward",
}
