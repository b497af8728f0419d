"""Whether PyTorch can use this machine's GPU, and what to install if it cannot."""

import re
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import version

from capswitch.core.machine import gpu_count, output_of, visible_gpus

_PROBE = "from capswitch.core.devices import describe_gpus; print(describe_gpus())"
_WHEELS = "https://download.pytorch.org/whl"
_USE_THE_CPU = (
    "To use the CPU on purpose, set `device: cpu` in params.yaml. For `capswitch caption` and "
    "`capswitch score`, add --device cpu, or in Python device='cpu'."
)


def has_nvidia_gpu(device: str) -> bool:
    """Return whether this machine has an NVIDIA GPU that the `device` setting means to use."""
    if device.partition(":")[0] not in ("auto", "cuda") or sys.platform == "darwin":
        return False
    return gpu_count("auto") > 0 or (visible_gpus() != [] and _driver_needs_restart())


def has_kernels(capability: tuple[int, int], architectures: Iterable[str]) -> bool:
    """Return whether a build for architectures such as sm_86 runs on a card such as (8, 9).

    Machine code, `sm`, runs on later cards of its own generation, and `compute` on all later ones.
    """
    for architecture in architectures:
        found = re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", architecture)
        if not found:
            return True  # not NVIDIA's, so not ours to judge
        built_for = (int(found[2]), int(found[3]))
        if built_for <= capability and (found[1] == "compute" or built_for[0] == capability[0]):
            return True
    return False


def _driver_needs_restart() -> bool:
    """Return whether the driver was updated while it ran, after which it lists no GPU."""
    try:
        run = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, check=False)
    except OSError:
        return False
    return b"version mismatch" in run.stdout + run.stderr


def _nvidia_smi_number(pattern: str, *arguments: str) -> float | None:
    """Return the number that the pattern finds in what nvidia-smi prints, if any."""
    found = re.search(pattern, output_of("nvidia-smi", *arguments) or "", re.MULTILINE)
    return float(found[1]) if found else None


def unusable_gpu() -> str:
    """Return the message for a GPU that PyTorch cannot use, with the command that mends it."""
    if _driver_needs_restart():
        return (
            "This machine has a GPU, but PyTorch CANNOT USE IT until the updated NVIDIA driver is "
            f"loaded. Restart the machine.\n{_USE_THE_CPU}"
        )
    driver_cuda = _nvidia_smi_number(r"CUDA Version: *(\d+\.\d+)")
    query = ("--query-gpu=compute_cap", "--format=csv,noheader")
    capability = _nvidia_smi_number(r"^(\d+\.\d+)$", *query) or 8.0
    # CUDA 13 has no kernels for cards before Turing, and 12.6 has none for those after Hopper.
    needs_13 = capability >= 10 or (capability >= 7.5 and (driver_cuda or 0) >= 13)
    is_too_old = driver_cuda is not None and driver_cuda < (13 if needs_13 else 12)
    driver = f", whose driver supports CUDA {driver_cuda}" if driver_cuda else ""
    several = "If only some cards are unusable, name the others in CUDA_VISIBLE_DEVICES.\n"
    return (
        f"This machine has a GPU{driver}, but "
        f"PyTorch {version('torch')} CANNOT USE IT. Training on the CPU can take weeks. "
        f"{'Update the driver, and run' if is_too_old else 'Run'}:\n"
        f'  pip install --force-reinstall "torch<2.15" --index-url '
        f"{_WHEELS}/{'cu130' if needs_13 else 'cu126'}\n"
        f"{several if gpu_count('auto') > 1 else ''}{_USE_THE_CPU}"
    )


def probe_device(device: str) -> tuple[str, str | None]:
    """Return the device that jobs would take here, and the error if its GPU is unusable.

    PyTorch is imported, in a subprocess, only if there is an NVIDIA GPU.
    """
    if has_nvidia_gpu(device):
        if description := output_of(sys.executable, "-c", _PROBE):
            return description, None
        return "cuda, which PyTorch cannot use", unusable_gpu()
    has_mps = sys.platform == "darwin" and gpu_count("auto") > 0
    if device == "auto":
        return ("mps" if has_mps else "cpu"), None
    if device == "cpu" or (device == "mps" and has_mps):
        return device, None
    return f"{device}, which this machine lacks", None
