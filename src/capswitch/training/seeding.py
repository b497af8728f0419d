"""Random state that follows from a seed and a step, and so never has to be stored."""

import numpy as np
import torch


def seed_step(device: torch.device, seed: int, step: int) -> None:
    mixed = int(np.random.SeedSequence([seed, 2, step]).generate_state(1)[0])
    torch.default_generator.manual_seed(mixed)
    if device.type != "cpu":
        torch.manual_seed(mixed)  # reaches every accelerator, but is slow


def stage_seed(seed: int, stage: str) -> int:
    """Give each stage of a run its own order of batches."""
    return int(np.random.SeedSequence([seed, *stage.encode()]).generate_state(1)[0])
