"""Layers for a loop that calls them at every word, with few rows each time.

On a CPU, such a call spends more on its weights than on its rows. PyTorch rearranges them for
each product, and writes a whole gradient for each call. Here each is done once for the loop.
Outside `fixed_weights` and `gathered_gradients`, and on other devices, these are plain layers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional
from torch.utils.weak import WeakTensorKeyDictionary

from capswitch.core.products import in_float32_on_cpu, onednn_linear, pack, product

Packed = WeakTensorKeyDictionary  # from a weight to its version, and its copy in oneDNN's layout
_Calls = dict[int, tuple[Tensor, Tensor]]  # each call's inputs, and the gradient of its outputs

_FEWEST_WEIGHTS = 256 * 256  # below that, the call costs more than it saves
_MOST_WEIGHTS = 10**8  # a chat model's last layer is not worth a second copy
_FEWEST_ROWS = 4  # MKL has a quicker way for fewer
_MOST_ROWS = 256  # oneDNN holds on to memory for each shape that it meets
_ONEDNN = torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
_packed: ContextVar[Packed | None] = ContextVar("packed", default=None)
_gathered: ContextVar[dict[Tensor, tuple[Tensor, _Calls]] | None] = ContextVar(
    "gathered", default=None
)


@contextmanager
def fixed_weights(store: Packed | None = None) -> Iterator[None]:
    """No optimiser runs in here, so packed copies are kept: in an outer scope's store, if any."""
    stores = (_packed.get(), store, Packed())
    outer = _packed.set(next(each for each in stores if each is not None))
    try:
        yield
    finally:
        _packed.reset(outer)


@contextmanager
def gathered_gradients() -> Iterator[None]:
    """All calls of a layer in here give its weights their gradient in one product."""
    outer = _gathered.set({})
    try:
        with fixed_weights():
            yield
    finally:
        _gathered.reset(outer)


def linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    store = _packed.get()
    if not in_float32_on_cpu(weight) or values.dtype != weight.dtype:
        return functional.linear(values, weight, bias)
    if torch.is_grad_enabled():
        gathered = _call_gathered(values, weight, bias)
        return product(values, weight.T, bias) if gathered is None else gathered
    if store is None or not (
        _ONEDNN
        and torch.backends.mkldnn.enabled
        and _FEWEST_WEIGHTS <= weight.numel() <= _MOST_WEIGHTS
        and _FEWEST_ROWS <= values.numel() // weight.shape[1] <= _MOST_ROWS
    ):
        return product(values, weight.T, bias)
    version, packed = store.get(weight, (None, None))
    if version != weight._version:
        packed = pack(weight)
        store[weight] = weight._version, packed
    return onednn_linear(values, packed, bias)


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)


class Embedding(nn.Embedding):
    def __init__(self, vocabulary_size: int, size: int) -> None:
        super().__init__(vocabulary_size, size)

    def forward(self, tokens: Tensor) -> Tensor:
        gathers = torch.is_grad_enabled() and in_float32_on_cpu(self.weight)
        gathered = _call_gathered(tokens, self.weight, None) if gathers else None
        return super().forward(tokens) if gathered is None else gathered


def _call_gathered(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    store = _gathered.get()
    if store is None or not weight.requires_grad:
        return None
    if weight not in store:
        calls: _Calls = {}
        store[weight] = _AllCalls.apply(calls, weight, bias), calls  # type: ignore[no-untyped-call]
    outputs: Tensor = _OneCall.apply(inputs, *store[weight], (weight, bias))  # type: ignore[no-untyped-call]
    return outputs


class _AllCalls(Function):
    """Every call depends on its output, so autograd comes here once they have all reported."""

    @staticmethod
    def forward(ctx: Any, calls: _Calls, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.calls, ctx.shape = calls, weight.shape
        return weight.new_zeros(())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[None, Tensor, Tensor | None]:
        inputs, errors = (torch.cat(each) for each in zip(*ctx.calls.values(), strict=True))
        ctx.calls.clear()
        if not inputs.is_floating_point():
            return None, errors.new_zeros(ctx.shape).index_add_(0, inputs, errors), None
        return None, product(errors.T, inputs), errors.sum(0) if ctx.needs_input_grad[2] else None


class _OneCall(Function):
    """A product for values, and a look-up for tokens."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, link: Tensor, calls: _Calls, layer: tuple[Tensor, Tensor | None]
    ) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.calls, ctx.weight = calls, layer[0]
        if inputs.is_floating_point():
            return linear(inputs, *layer).detach()  # no view, which could not be changed
        return functional.embedding(inputs, layer[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (inputs,), rows = ctx.saved_tensors, errors.reshape(-1, errors.shape[-1])
        shape = (len(rows), *inputs.shape[errors.ndim - 1 :])
        ctx.calls[id(ctx)] = inputs.detach().reshape(shape), rows
        back = product(errors, ctx.weight) if ctx.needs_input_grad[0] else None
        return back, errors.new_zeros(()), None, None
