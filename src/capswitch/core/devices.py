"""Where tensors live, and in what precision they are computed."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.core.gpus import has_nvidia_gpu, unusable_gpu
from capswitch.core.progress import say


def choose_device(name: str) -> torch.device:
    """Return the device of this name. `auto` is CUDA, else Apple's MPS, else the CPU."""
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if not available["cuda"] and has_nvidia_gpu(name):
        if name != "auto":
            raise CapswitchError(unusable_gpu())
        say(f"Warning: {unusable_gpu()}")
    if name == "auto":
        return torch.device(next(kind for kind in available if available[kind]))
    device = torch.device(name)
    if not available.get(device.type):
        raise CapswitchError(
            f"device is '{name}', but PyTorch {torch.__version__} finds no such device here. "
            "Set device to auto or cpu, or install a PyTorch build for your accelerator."
        )
    return device


def describe_device(device: torch.device) -> str:
    """Return the device's type, with the name of the card for CUDA."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def mixed_precision(
    device: torch.device, precision: str, *, cpu_too: bool = False
) -> AbstractContextManager[Any]:
    """Return an autocast context: bfloat16 if `precision` is auto and the hardware has it.

    A CPU takes part only with `cpu_too`. Unlike float16, bfloat16 needs no loss scaling.
    """
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = cpu_too and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    device_type = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(device_type, torch.bfloat16, enabled=precision == "auto" and has_bfloat16)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a CPU tensor to the device, without waiting for the work that is queued on a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
