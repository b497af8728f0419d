"""A BERT layer for VinVL, in which the captions of an image share its keys and values."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from capswitch.core.cpu_tuning.layers import Linear
from capswitch.models.body import Memory, State


class BertLayer(nn.Module):
    """A post-norm Transformer layer."""

    def __init__(self, size: int, inner_size: int, heads: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = nn.Dropout(dropout)
        self.query = Linear(size, size)
        self.key = Linear(size, size)
        self.value = Linear(size, size)
        self.output = Linear(size, size)
        self.widen = Linear(size, inner_size)
        self.narrow = Linear(inner_size, size)
        self.own_norm = nn.LayerNorm(size, eps)  # after the self-attention
        self.feed_norm = nn.LayerNorm(size, eps)

    def forward(self, x: Tensor, image: Memory, past: State, mask: Tensor) -> tuple[Tensor, State]:
        """Return the output for captions [images, width, slots, size], and their keys and values.

        `image` is the keys, values and mask of the tags and regions. `past` is the keys and values
        of earlier slots, or empty. `mask` is [slots, past and new slots], true where visible.
        """
        _, width, slots, size = x.shape
        image_keys, image_values, image_mask = image
        keys = self.key(x)
        values = self.value(x)
        if past:
            past_keys, past_values = past
            keys = torch.cat([past_keys, keys], 2)
            values = torch.cat([past_values, values], 2)
        queries = self._split_heads(self.query(x) / math.sqrt(size // self.heads))
        text_keys = self._split_heads(keys)
        text_values = self._split_heads(values)

        # An image's captions attend together, so its keys and values are never repeated.
        image_scores = (queries.flatten(2, 3) @ image_keys.mT).masked_fill(~image_mask, -torch.inf)
        text_scores = (queries @ text_keys.mT).masked_fill(~mask, -torch.inf).flatten(2, 3)
        weights = self.dropout(torch.cat([image_scores, text_scores], -1).softmax(-1))
        image_weights, text_weights = weights.split([image_keys.shape[2], mask.shape[1]], -1)
        attended = (image_weights @ image_values).unflatten(2, (width, slots))
        attended = attended + text_weights.unflatten(2, (width, slots)) @ text_values
        attended = attended.permute(0, 2, 3, 1, 4).flatten(3)
        return self.after_attention(x, attended), (keys, values)

    def after_attention(self, x: Tensor, attended: Tensor) -> Tensor:
        """Return the layer's output, from its input and the attention's joined heads."""
        x = self.own_norm(x + self.dropout(self.output(attended)))
        update = self.narrow(functional.gelu(self.widen(x)))
        output: Tensor = self.feed_norm(x + self.dropout(update))
        return output

    def _split_heads(self, x: Tensor) -> Tensor:
        """Reshape [images, width, slots, size] to [images, heads, width, slots, size / heads]."""
        return torch.unflatten(x, -1, (self.heads, -1)).permute(0, 3, 1, 2, 4)
