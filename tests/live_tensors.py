"""Count the bytes of the tensors that are alive, as a device would have to hold them."""

from contextlib import contextmanager

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class LiveBytes(TorchDispatchMode):
    """`peak` is the most bytes alive at once, of the tensors that were made inside the block.

    `scale(tensor)` says how many times its bytes count.
    """

    def __init__(self, scale=lambda tensor: 1):
        super().__init__()
        self.scale, self.alive, self.peak = scale, {}, 0

    @contextmanager
    def scaled(self, scale):
        former, self.scale = self.scale, scale
        yield
        self.scale = former

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        for tensor in _tensors(result):
            if tensor.layout != torch.strided or tensor.is_meta or not self.scale(tensor):
                continue
            storage = StorageWeakRef(tensor.untyped_storage())
            given = (each for each in _tensors((args, kwargs)) if each.layout == torch.strided)
            if all(storage != StorageWeakRef(each.untyped_storage()) for each in given):
                self.alive = {key: size for key, size in self.alive.items() if not key.expired()}
                self.alive[storage] = tensor.untyped_storage().nbytes() * self.scale(tensor)
                self.peak = max(self.peak, sum(self.alive.values()))
        return result
