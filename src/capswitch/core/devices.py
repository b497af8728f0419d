"""Where tensors live, and in what precision they are computed."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.core.gpu_claims import CLAIM
from capswitch.core.gpus import has_kernels, has_nvidia_gpu, unusable_gpu


def choose_device(name: str) -> torch.device:
    """Return the device of this name. `auto` is CUDA, else Apple's MPS, else the CPU.

    Raise if the machine has an NVIDIA GPU that this PyTorch cannot use, unless told to do without.
    """
    if name == "cpu":
        return torch.device("cpu")
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if not available["cuda"] and has_nvidia_gpu(name):
        raise CapswitchError(unusable_gpu())
    if name == "auto":
        name = next(kind for kind in available if available[kind])
    device = torch.device(name)
    is_beyond_last = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if not available.get(device.type) or is_beyond_last:
        raise CapswitchError(
            f"device is '{name}', but PyTorch {torch.__version__} finds no such device here. "
            "Set device to auto or cpu, or install a PyTorch build for your accelerator."
        )
    if device.type == "cuda":
        if not has_kernels(torch.cuda.get_device_capability(device), torch.cuda.get_arch_list()):
            raise CapswitchError(unusable_gpu())
        # By default, cuDNN's convolutions and LSTMs round float32 to TF32, which has 10 bits.
        torch.backends.cudnn.allow_tf32 = False
    return device


def describe_device(device: torch.device) -> str:
    """Return the device's type, with the name of the card for CUDA."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def describe_gpus() -> str:
    """Describe the first GPU, and raise unless all are usable. It takes none of their memory."""
    gpus = [choose_device(f"cuda:{index}") for index in range(max(1, torch.cuda.device_count()))]
    return describe_device(gpus[0])


def claim_gpus(count: int, jobs_per_gpu: int) -> list[int]:
    """Wait until `count` of the visible GPUs are this process's, and return their indices."""
    # An index means another card to each process, by its CUDA_VISIBLE_DEVICES. A UUID does not.
    indices = range(torch.cuda.device_count())
    uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in indices]
    return CLAIM.take(uuids, count, jobs_per_gpu)


def leave_gpu() -> None:
    """Hand this process's GPU to the next job, with the memory that it no longer uses."""
    if CLAIM.places:
        gc.collect()
        torch.cuda.empty_cache()
        CLAIM.release()


@contextmanager
def mixed_precision(
    device: torch.device, precision: str, *, cpu_too: bool = False
) -> Iterator[None]:
    """Autocast to bfloat16, if `precision` is auto and the hardware has it.

    A CPU takes part only with `cpu_too`, which is for frozen, pretrained models. Unlike float16,
    bfloat16 needs no loss scaling.
    """
    is_cuda = device.type == "cuda"
    if is_cuda:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = cpu_too and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    enabled = precision == "auto" and has_bfloat16
    with (
        torch.autocast("cuda" if is_cuda else "cpu", torch.bfloat16, enabled),
        ExitStack() as stack,
    ):
        # Autocast runs cuDNN's LSTMs and GRUs in float16, whichever type it is asked for. PyTorch's
        # own kernels obey it. The pretrained models have neither, and keep cuDNN's convolutions.
        if enabled and is_cuda and not cpu_too:
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        yield


def host_buffer(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Return an unfilled float32 tensor on the CPU, pinned if it is bound for a CUDA device."""
    if device.type != "cuda":
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    with torch.cuda.device(device):  # a new thread would otherwise start CUDA on GPU 0
        return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a CPU tensor to the device, without waiting for the work that is queued on a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
