"""A key-value cache whose entries stay where they were written, however the beams branch.

All captions of an image share one row of slots, and each step appends one slot for each caption.
A mask shows a caption the slots of its tokens. So reordering the beams reorders only the mask.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from capswitch.models.body import State

_SPARE_STEPS = 8  # how far ahead a buffer grows
_slots_written = WeakTensorKeyDictionary()  # a cache's first buffer -> how many slots are taken


class Cache(NamedTuple):
    """The keys and values of every decoder layer, for the tokens so far."""

    mask: Tensor  # [images, width, slots], 0 or -inf, to add to the scores
    step_counter: Tensor  # [images, steps, 0]: its shape counts, so a GPU need not be asked
    buffers: tuple[Tensor, ...]  # each layer's keys and values, [images, heads, capacity, size]

    @classmethod
    def empty(cls, like: tuple[Tensor, ...], width: int) -> "Cache":
        """Return a cache with no slots, and a buffer shaped like each tensor of `like`."""
        mask = like[0].new_empty(len(like[0]), width, 0)
        buffers = tuple(tensor[:, :, :0] for tensor in like)
        return cls(mask, step_counter=mask[:, :0], buffers=buffers)

    @classmethod
    def from_state(cls, state: State) -> "Cache":
        return cls(state[0], state[1], state[2:])

    def to_state(self) -> State:
        return self.mask, self.step_counter, *self.buffers

    @property
    def steps(self) -> int:
        return self.step_counter.shape[1]

    def keys_and_values(self) -> tuple[Tensor, ...]:
        """Return views of the buffers without their spare slots."""
        slots = self.mask.shape[-1]
        return tuple(buffer[:, :, :slots] for buffer in self.buffers)

    def reordered(self, parents: Tensor) -> "Cache":
        """Return the cache in which each caption continues its parent, [images, new width]."""
        return self._replace(mask=self.mask.take_along_dim(parents[..., None], 1))

    def extended(self) -> "Cache":
        """Return the cache with a slot for each caption's next token, which the caller fills."""
        images, width, slots = self.mask.shape
        buffers = self.buffers
        if torch.is_grad_enabled():  # autograd needs the old buffers as they are
            buffers = self._copy_buffers(capacity=slots + width)
        else:
            taken_by_another_step = _slots_written.get(buffers[0], slots) != slots
            is_full = buffers[0].shape[2] < slots + width
            if taken_by_another_step or is_full:
                buffers = self._copy_buffers(capacity=slots + width * _SPARE_STEPS)
        _slots_written[buffers[0]] = slots + width
        new_slots_mask = self.mask.new_full((width, width), -torch.inf).fill_diagonal_(0)
        mask = torch.cat([self.mask, new_slots_mask.expand(images, -1, -1)], -1)
        return Cache(mask, self.step_counter.new_empty(images, self.steps + 1, 0), buffers)

    def _copy_buffers(self, capacity: int) -> tuple[Tensor, ...]:
        """Return copies of the buffers, with room for `capacity` slots."""
        copies = []
        for filled in self.keys_and_values():
            images, heads, slots, size = filled.shape
            copy = filled.new_empty(images, heads, capacity, size)
            copy[:, :, :slots] = filled
            copies.append(copy)
        return tuple(copies)
