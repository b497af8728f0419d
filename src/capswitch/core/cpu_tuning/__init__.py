"""Quicker ways to run the models on a CPU, which they can do without.

Each gives what plain PyTorch gives, up to rounding. With CAPSWITCH_CPU_TUNING=0 in the
environment, as on a GPU, plain PyTorch runs instead.

    products  large matrix products by oneDNN
    packing   what is kept while the weights are fixed, such as copies in oneDNN's layout
    layers    `Linear` and `Embedding` for loops over words
    kernels   an LSTM step, a GRU, additive attention and cross-entropy
    frozen    pretrained models whose weights never change
"""

import os

import torch
from torch import Tensor

ENABLED = os.environ.get("CAPSWITCH_CPU_TUNING") != "0"


def applies_to(tensor: Tensor) -> bool:
    """Return whether the tuning is on, and the tensor is on a CPU."""
    return ENABLED and tensor.is_cpu


def applies_in_float32(tensor: Tensor) -> bool:
    """Return whether the tuning is on, and the tensor is float32 on a CPU, outside autocast."""
    return (
        ENABLED
        and tensor.is_cpu
        and tensor.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )
