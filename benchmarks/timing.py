"""Interleaved timings, the matrix products of a step on their own, and its profile."""

import re
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Work = Callable[[], Any]
_PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "baddbmm"}
_KINDS = {
    "products": r"mm_?$|_linear_pointwise",
    "dropout masks": r"bernoulli",
    "copies": r"copy_|cat$|_reorder_linear_weight",
    "attention": r"scaled_dot_product",
    "optimiser": r"adam|clamp_$",
    "other kernels": r"^aten::",
}


def seconds(work: Work, repeats: int = 1) -> float:
    wait = torch.accelerator.synchronize if torch.accelerator.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - started) / repeats


def interleaved(
    first: Work, second: Work, rounds: int, budget: float
) -> tuple[float, float, float]:
    """Each one's median seconds, and the median of the rounds' ratios.

    After a warm-up there are at least `rounds`, and more until `budget` seconds are spent.
    """
    sides, started = (first, second), time.perf_counter()
    repeats = [max(1, int(0.05 / seconds(work))) for work in sides]
    times: list[list[float]] = [[], []]
    while len(times[0]) < rounds or time.perf_counter() - started < budget:
        for side in (0, 1) if len(times[0]) % 2 else (1, 0):
            times[side].append(seconds(sides[side], repeats[side]))
    return median(times[0]), median(times[1]), median(a / b for a, b in zip(*times, strict=True))


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operands: list[tuple[Tensor, Tensor]] = []
        self.by_onednn: list[Work] = []

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.overloadpacket.__name__ in _PRODUCTS:
            self.operands.append((args[-2].detach(), args[-1].detach()))
        elif operation.overloadpacket.__name__ == "_linear_pointwise":
            self.by_onednn.append(lambda: operation(*args))
        return operation(*args, **(kwargs or {}))


def products_of(work: Work) -> Work:
    """The same products of the same tensors, into outputs that are there already."""
    with _Recorder() as recorder:
        work()
    outputs: dict[tuple[int, ...], Tensor] = {}
    calls = []
    for left, right in recorder.operands:
        shape = (*left.shape[:-1], right.shape[-1])
        if shape not in outputs:
            outputs[shape] = left.new_empty(shape)
        calls.append((torch.mm if left.ndim == 2 else torch.bmm, left, right, outputs[shape]))

    @torch.no_grad()
    def replay() -> None:
        for multiply, left, right, output in calls:
            multiply(left, right, out=output)
        for linear in recorder.by_onednn:
            linear()

    return replay


def profile(work: Work, repeats: int = 3) -> dict[str, float]:
    """The share of a step's time on the CPU for each kind of operation."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as recorded:
        total = seconds(work, repeats) * repeats * 1e6
    shares = dict.fromkeys(_KINDS, 0.0)
    for event in recorded.key_averages():
        if kind := next((n for n in _KINDS if re.search(_KINDS[n], event.key)), None):
            shares[kind] += event.self_cpu_time_total / total
    return shares | {"Python and autograd": 1 - sum(shares.values())}
