"""Large matrix products, by the quicker of PyTorch's two libraries for a CPU.

For float32, PyTorch takes MKL, which leaves AVX-512 unused on AMD's processors. There, oneDNN is
twice as fast.
"""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function
from torch.nn import functional

from capswitch.core.cpu_tuning import applies_in_float32

_MIN_MULTIPLICATIONS = 2**24  # oneDNN compiles a kernel for each new shape


def product(
    left: Tensor, right: Tensor, bias: Tensor | None = None, buffer: Tensor | None = None
) -> Tensor:
    """Return left [..., inner] @ right [inner, columns] + bias.

    `buffer` is a buffer of the result's shape, which may or may not be used for it.
    """
    if prefers_onednn(left, right):
        result: Tensor = _OneDnnProduct.apply(left, right, bias)  # type: ignore[no-untyped-call]
        return result
    if buffer is None:
        return functional.linear(left, right.T, bias)
    if bias is None:
        return torch.mm(left, right, out=buffer)
    return torch.addmm(bias, left, right, out=buffer)


def prefers_onednn(left: Tensor, right: Tensor) -> bool:
    """Return whether oneDNN would compute left @ right sooner than MKL."""
    return (
        left.numel() * right.shape[1] >= _MIN_MULTIPLICATIONS
        and applies_in_float32(left)
        and applies_in_float32(right)
        and bool(torch.backends.mkldnn.enabled)
        and _mkl_is_slow()
    )


def onednn_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None = None
) -> Tensor:
    """Return `functional.linear` as oneDNN computes it, with no gradient. The weight may be packed.

    If `gelu` is given, a GELU with that `approximate` is applied to the result.
    """
    activation = "gelu" if gelu else "none"
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(
        inputs, weight, bias, activation, [], gelu or ""
    )
    return result


@cache
def _mkl_is_slow() -> bool:
    """Return whether the processor is AMD's, and PyTorch may use AVX-512 on it."""
    cpu_info = Path("/proc/cpuinfo")
    is_amd = cpu_info.is_file() and "AuthenticAMD" in cpu_info.read_text()
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_amd and has_avx512 and torch.backends.mkldnn.is_available()


def _transposing_copies_less(left: Tensor, right: Tensor) -> bool:
    """Return whether to compute (right.T @ left.T).T, as oneDNN would copy a transposed `left`."""
    if left.ndim != 2 or left.is_contiguous():
        return False
    return right.shape[1] * sum(left.shape) < left.numel()


class _OneDnnProduct(Function):
    """`product` by oneDNN, with gradients."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(left, right)
        transposed = bias is None and _transposing_copies_less(left, right)
        if transposed:
            left, right = right.T, left.T
        weight = right.T if right.is_contiguous() else right.T.contiguous()
        result = onednn_linear(left, weight, bias)
        if transposed:
            result = result.T.contiguous()
        return result.detach()  # autograd would forbid changing a view in place

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        needs_left, needs_right, needs_bias = ctx.needs_input_grad
        grad_rows = grad_output.flatten(0, -2)
        grad_left = product(grad_output, right.T) if needs_left else None
        grad_right = product(grad_rows.T, left.flatten(0, -2)).T if needs_right else None
        grad_bias = grad_rows.sum(0) if needs_bias else None
        return grad_left, grad_right, grad_bias
