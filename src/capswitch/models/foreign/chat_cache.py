"""A key-value cache that is filled and read in place. transformers copies its own for both."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.cache_utils import DynamicLayer

SPARE_STEPS = 16  # a cache grows by room for so many steps
_GROUPED = "capswitch_grouped"


def with_room(cached: Tensor, room: int) -> Tensor:
    """Return a copy of [images, heads, keys, head size] that has room for so many more keys."""
    return nn.functional.pad(cached, (0, 0, 0, room))


class InPlaceLayer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values, as the first `length` of two buffers. A full buffer grows."""

    def __init__(self, key_buffer: Tensor, value_buffer: Tensor, length: int) -> None:
        super().__init__()
        self.buffers = key_buffer, value_buffer
        self.length = length
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self.length

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        """Append the new tokens' keys and values, and return views of all so far."""
        start, count = self.length, key_states.shape[-2]
        self.length += count
        for buffer, states in zip(self.buffers, (key_states, value_states), strict=True):
            if buffer.shape[-2] < self.length:
                # In place, so that each layer's former buffer is freed before the next one grows.
                buffer.data = with_room(buffer, SPARE_STEPS * count)
            buffer[:, :, start : self.length] = states
        self.keys, self.values = (buffer[:, :, : self.length] for buffer in self.buffers)
        return self.keys, self.values


def _attend_in_groups(
    _layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attend as transformers' 'sdpa' does, without repeating the keys that several heads share.

    Such a group of heads is treated as one head with more tokens.
    """
    images, heads, tokens, head_size = query.shape
    groups = key.shape[1]
    grouped_query = query.reshape(images, groups, -1, head_size)
    grouped_mask = attention_mask.repeat(1, 1, heads // groups, 1)
    output = nn.functional.scaled_dot_product_attention(
        grouped_query, key, value, grouped_mask, scale=scaling
    )
    return output.reshape(images, heads, tokens, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(_GROUPED, _attend_in_groups)


@contextmanager
def grouped_attention(config: Any) -> Iterator[None]:
    """Have the decoder with this config use `_attend_in_groups` in place of 'sdpa'."""
    former = config._attn_implementation
    if former == "sdpa":
        config._attn_implementation = _GROUPED
    try:
        yield
    finally:
        config._attn_implementation = former
