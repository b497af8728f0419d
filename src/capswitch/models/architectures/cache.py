"""Keys and values that stay where they were written, however the beams branch.

All captions of an image share one row of places, and each step appends one place for each caption.
A mask shows a caption the places of its own tokens. To follow a parent is to take its mask.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from capswitch.models.body import State

_SPARE_STEPS = 8
_written = WeakTensorKeyDictionary()  # how many places of a store are taken


class Cache(NamedTuple):
    mask: Tensor  # [images, width, places], 0 or -inf, to add to the scores
    clock: Tensor  # [images, steps, 0]: its shape counts the steps, so a GPU need not be asked
    stores: tuple[Tensor, ...]  # each [images, heads, places and spare ones, size]

    @classmethod
    def empty(cls, like: tuple[Tensor, ...], width: int) -> "Cache":
        nothing = like[0].new_empty(len(like[0]), width, 0)
        return cls(nothing, nothing[:, :0], tuple(each[:, :, :0] for each in like))

    @classmethod
    def of(cls, state: State) -> "Cache":
        return cls(state[0], state[1], state[2:])

    def state(self) -> State:
        return self.mask, self.clock, *self.stores

    @property
    def steps(self) -> int:
        return self.clock.shape[1]

    def filled(self) -> tuple[Tensor, ...]:
        return tuple(each[:, :, : self.mask.shape[-1]] for each in self.stores)

    def following(self, parents: Tensor) -> "Cache":
        return self._replace(mask=self.mask.take_along_dim(parents[..., None], 1))

    def extended(self) -> "Cache":
        """With a place for each caption's next token, which the caller fills."""
        (images, width, places), stores = self.mask.shape, self.stores
        # Autograd needs the old stores as they are, and so does another step from this cache.
        shared = torch.is_grad_enabled() or _written.get(stores[0], places) != places
        if shared or stores[0].shape[2] < places + width:
            room = places + width * (1 if torch.is_grad_enabled() else _SPARE_STEPS)
            stores = tuple(each.new_empty(*each.shape[:2], room, each.shape[3]) for each in stores)
            for new, old in zip(stores, self.filled(), strict=True):
                new[:, :, :places] = old
        _written[stores[0]] = places + width
        own = self.mask.new_full((width, width), -torch.inf).fill_diagonal_(0)
        mask = torch.cat([self.mask, own.expand(images, -1, -1)], -1)
        return Cache(mask, self.clock.new_empty(images, self.steps + 1, 0), stores)
