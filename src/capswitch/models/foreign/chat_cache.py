"""A key-value cache that is filled in place. transformers' own copies itself for each token."""

from typing import Any

from torch import Tensor, nn
from transformers.cache_utils import DynamicLayer

SPARE_STEPS = 16  # a cache grows by room for so many steps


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
