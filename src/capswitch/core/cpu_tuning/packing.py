"""What is kept while a model's weights are fixed.

Packed weights are copies in oneDNN's layout, which it would make for every product.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

Result = TypeVar("Result")

_MIN_WEIGHTS = 256 * 256  # below that, the call costs more than it saves
_MAX_WEIGHTS = 10**8  # a chat model's last layer is not worth a second copy
_MIN_ROWS = 4  # MKL has a quicker way for fewer
_MAX_ROWS = 1024  # oneDNN holds on to a megabyte for each shape that it meets
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()


class PackedWeights:
    """A cache of packed weights. A copy is made again if its weight changes, and dies with it."""

    def __init__(self, dtype: torch.dtype = torch.float32, max_rows: int = _MAX_ROWS) -> None:
        self.dtype = dtype
        self.max_rows = max_rows  # of the inputs that `packed_if_quicker` packs a weight for
        self._copies = WeakTensorKeyDictionary()  # weight -> its version, and its packed copy
        self.results: dict[Hashable, Any] = {}  # those of `computed_once`

    def get(self, weight: Tensor, rows: int | None = None) -> Tensor:
        """Return the weight's packed copy. A new one is laid out for about `rows` input rows."""
        version = 0 if weight.is_inference() else weight._version  # such a tensor counts none
        packed: Tensor
        packed_version, packed = self._copies.get(weight, (None, None))
        if packed_version != version:
            packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(self.dtype), rows)
            self._copies[weight] = version, packed
        return packed


_active_cache: ContextVar[PackedWeights | None] = ContextVar("packed_weights", default=None)


@contextmanager
def fixed_weights(cache: PackedWeights | None = None) -> Iterator[None]:
    """Keep packed weights for a block in which no optimiser runs.

    They go into an enclosing block's cache, or else into `cache`, or else into a new one.
    """
    token = _active_cache.set(_active_cache.get() or cache or PackedWeights())
    try:
        yield
    finally:
        _active_cache.reset(token)


def computed_once(function: Callable[..., Result], *arguments: Hashable) -> Result:
    """Return `function(*arguments)`, which must depend on nothing else but weights.

    Inside `fixed_weights` and without gradients, the result is kept, on any device.
    """
    cache = _active_cache.get()
    if cache is None or torch.is_grad_enabled():
        return function(*arguments)
    key = (function, *arguments)
    if key not in cache.results:
        cache.results[key] = function(*arguments)
    result: Result = cache.results[key]
    return result


def packed_if_quicker(weight: Tensor, inputs: Tensor) -> Tensor | None:
    """Return the packed weight, or None outside `fixed_weights` or where packing does not pay."""
    cache = _active_cache.get()
    if (
        cache is not None
        and _HAS_ONEDNN
        and torch.backends.mkldnn.enabled
        and _MIN_WEIGHTS <= weight.numel() <= _MAX_WEIGHTS
        and _MIN_ROWS <= inputs.numel() // weight.shape[1] <= cache.max_rows
    ):
        return cache.get(weight)
    return None
