"""Where tensors live, and in what precision they are computed."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.core.gpus import has_nvidia_gpu, unusable_gpu
from capswitch.core.progress import say


def choose_device(name: str) -> torch.device:
    """Resolve `auto` to CUDA, then Apple's MPS, then the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if not present["cuda"] and has_nvidia_gpu(name):
        if name != "auto":
            raise CapswitchError(unusable_gpu())
        say(f"Warning: {unusable_gpu()}")
    if name == "auto":
        return torch.device(next(kind for kind, found in present.items() if found))
    device = torch.device(name)
    if not present.get(device.type):
        raise CapswitchError(
            f"device is '{name}', but PyTorch {torch.__version__} finds no such device here. "
            "Set device to auto or cpu, or install a PyTorch build for your accelerator."
        )
    return device


def describe_device(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def mixed_precision(
    device: torch.device, precision: str, *, cpu_too: bool = False
) -> AbstractContextManager[Any]:
    """Compute in bfloat16 where the hardware has it. It needs no loss scaling, unlike float16."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = cpu_too and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=precision == "auto" and native)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the host without waiting for the work that is queued on a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
