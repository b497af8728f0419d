"""Layers for a loop that calls them at every word, with few rows each time.

On a CPU, such a call spends more on its weights than on its rows. PyTorch rearranges them for
each product, and writes a whole gradient for each call. Inside `fixed_weights` and
`gathered_gradients`, each is done once for the loop.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional

from capswitch.core.cpu_tuning import applies_in_float32
from capswitch.core.cpu_tuning.packing import PackedWeights, fixed_weights, packed_if_quicker
from capswitch.core.cpu_tuning.products import onednn_linear, product

_MAX_TRAINING_ROWS = 256  # as captions end, a loop meets every shape up to this
_Calls = dict[int, tuple[Tensor, Tensor]]  # each call's inputs, and the gradient of its outputs
# For each weight: the output of its `_WeightGradient`, and its calls.
_gathering: ContextVar[dict[Tensor, tuple[Tensor, _Calls]] | None] = ContextVar(
    "gathering", default=None
)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `functional.linear`, by the quickest way that applies."""
    if not applies_in_float32(weight) or inputs.dtype != weight.dtype:
        return functional.linear(inputs, weight, bias)
    if torch.is_grad_enabled():
        if _is_gathering(weight):
            return _call_and_gather(inputs, weight, bias)
    else:
        packed = packed_if_quicker(weight, inputs)
        if packed is not None:
            return onednn_linear(inputs, packed, bias)
    return product(inputs, weight.T, bias)


class Linear(nn.Linear):
    """`nn.Linear`, computed by `linear`."""

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


class Embedding(nn.Embedding):
    """`nn.Embedding` without its options, which takes part in `gathered_gradients`."""

    def __init__(self, vocabulary_size: int, size: int) -> None:
        super().__init__(vocabulary_size, size)

    def forward(self, tokens: Tensor) -> Tensor:
        weight = self.weight
        if torch.is_grad_enabled() and applies_in_float32(weight) and _is_gathering(weight):
            return _call_and_gather(tokens, weight, None)
        return super().forward(tokens)


@contextmanager
def gathered_gradients() -> Iterator[None]:
    """Compute each weight's gradient in one product, over all calls of its layer in the block."""
    token = _gathering.set({})
    try:
        with fixed_weights(PackedWeights(max_rows=_MAX_TRAINING_ROWS)):
            yield
    finally:
        _gathering.reset(token)


def _is_gathering(weight: Tensor) -> bool:
    return weight.requires_grad and _gathering.get() is not None


def _call_and_gather(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return a layer's outputs, and leave its weight's gradient to one node for all calls."""
    gathering = _gathering.get()
    assert gathering is not None
    if weight not in gathering:
        calls: _Calls = {}
        link = _WeightGradient.apply(calls, weight, bias)  # type: ignore[no-untyped-call]
        gathering[weight] = link, calls
    link, calls = gathering[weight]
    # In a tuple, the parameters are hidden from autograd.
    outputs: Tensor = _LayerCall.apply(inputs, link, calls, (weight, bias))  # type: ignore[no-untyped-call]
    return outputs


class _WeightGradient(Function):
    """Computes the gradients of a layer's weight and bias, from all of its recorded calls.

    Its output is a dummy, the link. Every call depends on that, so autograd comes here last.
    """

    @staticmethod
    def forward(ctx: Any, calls: _Calls, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.calls = calls
        ctx.weight_shape = weight.shape
        return weight.new_zeros(())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[None, Tensor, Tensor | None]:
        inputs = torch.cat([call_inputs for call_inputs, _ in ctx.calls.values()])
        grad_outputs = torch.cat([call_grad for _, call_grad in ctx.calls.values()])
        ctx.calls.clear()
        if not inputs.is_floating_point():  # an embedding's tokens
            grad_weight = grad_outputs.new_zeros(ctx.weight_shape)
            return None, grad_weight.index_add_(0, inputs, grad_outputs), None
        grad_weight = product(grad_outputs.T, inputs)
        grad_bias = grad_outputs.sum(0) if ctx.needs_input_grad[2] else None
        return None, grad_weight, grad_bias


class _LayerCall(Function):
    """One call of a linear layer, or of an embedding if the inputs are tokens.

    Its backward pass gives the inputs their gradient, and records the call for `_WeightGradient`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        link: Tensor,
        calls: _Calls,
        parameters: tuple[Tensor, Tensor | None],
    ) -> Tensor:
        weight, bias = parameters
        ctx.save_for_backward(inputs)
        ctx.calls = calls
        ctx.weight = weight
        if not inputs.is_floating_point():
            return functional.embedding(inputs, weight)
        # Detached, since autograd would forbid changing a view in place.
        return linear(inputs, weight, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (inputs,) = ctx.saved_tensors
        grad_rows = grad_outputs.reshape(-1, grad_outputs.shape[-1])
        row_shape = inputs.shape[grad_outputs.ndim - 1 :]  # empty for tokens
        ctx.calls[id(ctx)] = inputs.detach().reshape(len(grad_rows), *row_shape), grad_rows
        grad_inputs = product(grad_outputs, ctx.weight) if ctx.needs_input_grad[0] else None
        return grad_inputs, grad_outputs.new_zeros(()), None, None
