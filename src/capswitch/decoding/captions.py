"""Decode a whole split into text."""

from collections.abc import Callable

import torch

from capswitch.data.batches import Regions, Split
from capswitch.decoding.cursor import Decoded
from capswitch.models.captioner import Captioner


@torch.no_grad()
def caption_split(
    model: Captioner, split: Split, decode: Callable[[Captioner, Regions], Decoded], batch_size: int
) -> list[str]:
    """One caption an image, with dropout off and in float32."""
    model.eval()
    return [
        model.vocabulary.decode(tokens)
        for regions in split.in_order(batch_size)
        for tokens in decode(model, regions).sentences.tokens[:, 0].tolist()
    ]
