"""Whether PyTorch can use this machine's GPU, and what to install if it cannot."""

import re
import sys
from importlib.metadata import version

from capswitch.core.machine import gpu_count, output_of

# A build can find a GPU and still lack kernels for it, so this computes on it.
_PROBE = "import torch; torch.ones(1).cuda().add(1).item(); print(torch.cuda.get_device_name())"
_WHEELS = "https://download.pytorch.org/whl"


def has_nvidia_gpu(device: str) -> bool:
    """Return whether this machine has an NVIDIA GPU that the `device` setting means to use."""
    return device in ("auto", "cuda") and sys.platform != "darwin" and gpu_count("auto") > 0


def _nvidia_smi_number(pattern: str, *arguments: str) -> float | None:
    """Return the number that the pattern finds in what nvidia-smi prints, if any."""
    found = re.search(pattern, output_of("nvidia-smi", *arguments) or "", re.MULTILINE)
    return float(found[1]) if found else None


def unusable_gpu() -> str:
    """Return the message for a GPU that PyTorch cannot use, with the command that mends it."""
    driver_cuda = _nvidia_smi_number(r"CUDA Version: *(\d+\.\d+)")
    query = ("--query-gpu=compute_cap", "--format=csv,noheader")
    capability = _nvidia_smi_number(r"^(\d+\.\d+)$", *query) or 8.0
    # CUDA 13 has no kernels for cards before Turing, and 12.6 has none for those after Hopper.
    needs_13 = capability >= 10 or (capability >= 7.5 and (driver_cuda or 0) >= 13)
    is_too_old = driver_cuda is not None and driver_cuda < (13 if needs_13 else 12)
    driver = f", whose driver supports CUDA {driver_cuda}" if driver_cuda else ""
    return (
        f"This machine has a GPU{driver}, but "
        f"PyTorch {version('torch')} CANNOT USE IT. Training on the CPU can take weeks. "
        f"{'Update the driver, and run' if is_too_old else 'Run'}:\n"
        f'  pip install --force-reinstall "torch<2.15" --index-url '
        f"{_WHEELS}/{'cu130' if needs_13 else 'cu126'}\n"
        "To use the CPU on purpose, set device to cpu."
    )


def probe_device(device: str) -> tuple[str, str | None]:
    """Return the device that jobs would take here, and a warning if its GPU is unusable.

    PyTorch is imported, in a subprocess, only if there is an NVIDIA GPU.
    """
    if has_nvidia_gpu(device):
        card = output_of(sys.executable, "-c", _PROBE)
        if card:
            return f"cuda ({card})", None
        return "cpu", unusable_gpu()
    has_mps = sys.platform == "darwin" and gpu_count("auto") > 0
    if device == "auto":
        return ("mps" if has_mps else "cpu"), None
    if device == "cpu" or (device == "mps" and has_mps):
        return device, None
    return f"{device}, which this machine lacks", None
