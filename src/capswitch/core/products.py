"""Large matrix products, by the quicker of PyTorch's two libraries for a CPU.

For float32, PyTorch takes MKL, which leaves AVX-512 unused on AMD's processors. There, oneDNN is
twice as fast.
"""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import Function

_FEWEST_MULTIPLICATIONS = 2**24  # oneDNN compiles a kernel for each new shape


def in_float32_on_cpu(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


@cache
def _mkl_is_slow() -> bool:
    described = Path("/proc/cpuinfo")
    is_amd = described.is_file() and "AuthenticAMD" in described.read_text()
    return is_amd and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_supported()


def by_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        left.numel() * right.shape[1] >= _FEWEST_MULTIPLICATIONS
        and in_float32_on_cpu(left)
        and in_float32_on_cpu(right)
        and bool(torch.backends.mkldnn.enabled)
        and _mkl_is_slow()
    )


def product(
    left: Tensor, right: Tensor, bias: Tensor | None = None, spare: Tensor | None = None
) -> Tensor:
    """[..., inner] @ [inner, columns] + bias. The result may be written into `spare`."""
    if by_onednn(left, right):
        quick: Tensor = _Product.apply(left, right, bias)  # type: ignore[no-untyped-call]
        return quick
    if spare is None:
        return nn.functional.linear(left, right.T, bias)
    if bias is None:
        return torch.mm(left, right, out=spare)
    return torch.addmm(bias, left, right, out=spare)


class _Product(Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(left, right)
        # oneDNN copies a left side that is transposed, so turn the product if that copies less.
        turned = left.ndim == 2 and not left.is_contiguous() and bias is None
        if turned := turned and right.shape[1] * sum(left.shape) < left.numel():
            left, right = right.T, left.T
        weight = right.T if right.is_contiguous() else right.T.contiguous()
        result = onednn_linear(left, weight, bias)
        return (result.T.contiguous() if turned else result).detach()  # a view could not be changed

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), needs, rows = ctx.saved_tensors, ctx.needs_input_grad, errors.flatten(0, -2)
        return (
            product(errors, right.T) if needs[0] else None,
            product(rows.T, left.flatten(0, -2)).T if needs[1] else None,
            rows.sum(0) if needs[2] else None,
        )


def pack(weight: Tensor, rows: int | None = None) -> Tensor:
    """A copy of a layer's weight in oneDNN's own layout, for calls with about so many rows."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return packed


def onednn_linear(
    values: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None = None
) -> Tensor:
    """The weight may be packed. `gelu` is the `approximate` of a GELU to apply on the way out."""
    after = "gelu" if gelu else "none"
    result: Tensor = torch.ops.mkldnn._linear_pointwise(values, weight, bias, after, [], gelu or "")
    return result
