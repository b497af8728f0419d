"""Give a job its device and its threads."""

from typing import IO

import torch

from capswitch.devices import choose_device, describe_device
from capswitch.pipeline import locks
from capswitch.pipeline.job import SCRATCH, Task

_held: list[IO[str]] = []  # until the process ends


def take_device(task: Task) -> torch.device:
    torch.set_num_threads(task.context.threads)
    device = choose_device(task.context.device)
    if device.type == "cuda":
        own = free_gpu(torch.cuda.device_count()) if task.rank is None else task.rank
        device = torch.device("cuda", own)
        torch.cuda.set_device(device)
        torch.use_deterministic_algorithms(True, warn_only=True)
        # The fused kernels' gradients do not repeat, and gain little on so few tokens.
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        torch.backends.cuda.enable_cudnn_sdp(False)
    task.notes.update(device=describe_device(device), threads=task.context.threads)
    return device


def free_gpu(count: int) -> int:
    """Snakemake counts GPUs but does not assign them."""
    for index in range(count):
        if lock := locks.acquire(SCRATCH / "locks" / f"gpu{index}", wait=False):
            _held.append(lock)
            return index
    return 0
