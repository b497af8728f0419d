"""A linear layer that is quicker to decode with on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

Packed = dict[nn.Linear, Tensor]  # weights in oneDNN's layout

_FEWEST_WEIGHTS = 256 * 256  # below that, the call costs more than it saves
_FEWEST_ROWS = 4  # MKL has a quicker way for fewer
_MOST_ROWS = 256  # oneDNN holds on to memory for each shape that it meets
_ONEDNN = torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
_packed: ContextVar[Packed | None] = ContextVar("packed", default=None)


@contextmanager
def packing_into(store: Packed) -> Iterator[None]:
    """Let layers keep copies of their weights in `store`, which must not outlive an update."""
    outer = _packed.set(store)
    try:
        yield
    finally:
        _packed.reset(outer)


class Linear(nn.Linear):
    """MKL rearranges the weights for each product, which a few rows do not repay."""

    def forward(self, values: Tensor) -> Tensor:
        store = _packed.get()
        if store is None or not self._gains_from_packing(values):
            return super().forward(values)
        if self not in store:
            store[self] = torch.ops.mkldnn._reorder_linear_weight(self.weight, None)
        quick: Tensor = torch.ops.mkldnn._linear_pointwise(
            values, store[self], self.bias, "none", [], ""
        )
        return quick

    def _gains_from_packing(self, values: Tensor) -> bool:
        return bool(
            _ONEDNN
            and values.is_cpu
            and torch.backends.mkldnn.enabled
            and not torch.is_grad_enabled()
            and not torch.is_autocast_enabled("cpu")
            and values.dtype == self.weight.dtype == torch.float32
            and self.weight.numel() >= _FEWEST_WEIGHTS
            and _FEWEST_ROWS <= values.numel() // self.in_features <= _MOST_ROWS
        )
