"""Whether PyTorch can use this machine's GPU, and what to install if it cannot."""

import re
import sys
from importlib.metadata import version

from capswitch.core.machine import gpu_count, output_of

# A build can find a GPU and still lack kernels for it, so this computes on it.
_PROBE = "import torch; torch.ones(1).cuda().add(1).item(); print(torch.cuda.get_device_name())"
_WHEELS = "https://download.pytorch.org/whl"


def has_nvidia_gpu(device: str) -> bool:
    """One that the `device` setting means to use."""
    return device in ("auto", "cuda") and sys.platform != "darwin" and gpu_count("auto") > 0


def _number(pattern: str, *arguments: str) -> float | None:
    found = re.search(pattern, output_of("nvidia-smi", *arguments) or "", re.MULTILINE)
    return float(found[1]) if found else None


def unusable_gpu() -> str:
    driver = _number(r"CUDA Version: *(\d+\.\d+)")
    card = _number(r"^(\d+\.\d+)$", "--query-gpu=compute_cap", "--format=csv,noheader") or 8.0
    # CUDA 13 has no kernels for cards before Turing, and 12.6 has none for those after Hopper.
    needs_13 = card >= 10 or (card >= 7.5 and (driver or 0) >= 13)
    is_too_old = driver is not None and driver < (13 if needs_13 else 12)
    return (
        f"This machine has a GPU{f', whose driver supports CUDA {driver}' if driver else ''}, but "
        f"PyTorch {version('torch')} CANNOT USE IT. Training on the CPU can take weeks. "
        f"{'Update the driver, and run' if is_too_old else 'Run'}:\n"
        f'  pip install --force-reinstall "torch<2.15" --index-url '
        f"{_WHEELS}/{'cu130' if needs_13 else 'cu126'}\n"
        "To use the CPU on purpose, set device to cpu."
    )


def probe_device(device: str) -> tuple[str, str | None]:
    """The device that jobs would take here, and a warning. PyTorch loads only if there is a GPU."""
    if not has_nvidia_gpu(device):
        is_apple = sys.platform == "darwin" and gpu_count("auto") > 0
        if device == "auto":
            return "mps" if is_apple else "cpu", None
        found = device == "cpu" or (device == "mps" and is_apple)
        return device if found else f"{device}, which this machine lacks", None
    name = output_of(sys.executable, "-c", _PROBE)
    return (f"cuda ({name})", None) if name else ("cpu", unusable_gpu())
