"""Random state that follows from a seed and a step, and so never has to be stored."""

import numpy as np
import torch


def seed_step(device: torch.device, seed: int, step: int) -> None:
    """Set PyTorch's random state to one that depends only on the seed and the step."""
    # The 2 sets this apart from the streams 0 and 1, with which `Batches` orders its data.
    step_seed = int(np.random.SeedSequence([seed, 2, step]).generate_state(1)[0])
    torch.default_generator.manual_seed(step_seed)
    if device.type != "cpu":
        torch.manual_seed(step_seed)  # reaches every accelerator, but is slow


def stage_seed(seed: int, stage: str) -> int:
    """Return a seed for one stage of a run, so that each stage has another order of batches."""
    return int(np.random.SeedSequence([seed, *stage.encode()]).generate_state(1)[0])
