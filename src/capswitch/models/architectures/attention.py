"""The parts that models with multi-head attention share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from capswitch.core.cpu_tuning.packing import computed_once


class Norm(nn.LayerNorm):
    """A layer norm with the unbiased standard deviation, as the released checkpoints need."""

    def forward(self, values: Tensor) -> Tensor:
        gain = computed_once(self._gain)
        return torch.layer_norm(values, self.normalized_shape, gain, self.bias, eps=1e-12)

    def _gain(self) -> Tensor:
        size = len(self.weight)
        return self.weight * math.sqrt((size - 1) / size)


def split_heads(values: Tensor, heads: int) -> Tensor:
    """Reshape [rows, length, size] to [rows, heads, length, size / heads]."""
    return torch.unflatten(values, -1, (heads, -1)).transpose(1, 2)


def additive_mask(allowed: Tensor) -> Tensor:
    """Return 0 where attention is allowed, and -inf elsewhere."""
    return torch.where(allowed, 0.0, -torch.inf)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool = False,
) -> Tensor:
    """Return scaled dot-product attention, with its heads joined: [rows, length, size].

    The inputs are as `split_heads` gives them. A boolean mask is true where attention is allowed,
    and any other is added to the scores.
    """
    if mask is not None and mask.is_floating_point():
        mask = mask.to(queries.dtype)
    if dropout:  # not every device's fused kernel has it
        scores = queries @ keys.mT / math.sqrt(keys.shape[-1])
        if causal:
            mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
        if mask is not None and mask.is_floating_point():
            scores = scores + mask
        elif mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
        attended = functional.dropout(scores.softmax(-1), dropout) @ values
    else:
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=causal
        )
    return attended.transpose(1, 2).flatten(2)
