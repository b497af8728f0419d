"""One training loop, and the objectives and rewards that are handed to it."""

# A class's keyword-only arguments are keys of its stage in params.yaml.
OBJECTIVES = {
    "ce": "capswitch.training.cross_entropy:CrossEntropy",
    "rl": "capswitch.training.self_critical:SelfCritical",
}
