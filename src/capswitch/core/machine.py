"""What this machine has, found without importing PyTorch."""

import math
import os
import re
import resource
import subprocess
from contextlib import suppress
from itertools import takewhile
from pathlib import Path


def output_of(*command: str) -> str | None:
    """Return what a program prints, or None if it is absent or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def cpu_count() -> int:
    """Return how many CPUs this process may use, within a container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    count = len(affinity(0)) if affinity else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


def visible_gpus() -> list[str] | None:
    """Return the indices or UUIDs in CUDA_VISIBLE_DEVICES, or None if it is not set.

    As for CUDA, the list ends at the first name that is neither, such as -1.
    """
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    names = (name.strip() for name in listed.split(","))
    return list(takewhile(re.compile(r"\d|GPU-|MIG-").match, names))


def gpu_count(device: str) -> int:
    """Return how many accelerators jobs would share under this `device` setting."""
    if device == "cpu":
        return 0
    if os.uname().sysname == "Darwin":
        return int(os.uname().machine == "arm64")
    lines = (output_of("nvidia-smi", "--list-gpus") or "").splitlines()
    count = sum(line.startswith("GPU") for line in lines)
    if (visible := visible_gpus()) is not None:
        count = min(count, len(visible))
    if device != "auto":  # the user names one, though nvidia-smi may not see it from here
        return max(count, 1)
    return count


def ask_for_huge_pages() -> None:
    """Have PyTorch put large tensors on huge pages. Call it before the first tensor is made.

    That saves page faults at each step.
    """
    with suppress(OSError):
        if "[madvise]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def peak_megabytes() -> int:
    """Return the most memory that this process has held."""
    bytes_per_unit = 1 if os.uname().sysname == "Darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit // 10**6
