"""Decode a whole split into text."""

from collections.abc import Callable

import torch

from capswitch.core.cpu_tuning.packing import fixed_weights
from capswitch.data.batches import Regions, Split
from capswitch.decoding.decoder_state import Decoded
from capswitch.models.captioner import Captioner

Decode = Callable[[Captioner, Regions], Decoded]


def decoded_texts(model: Captioner, decoded: Decoded) -> list[list[str]]:
    """Return each image's decoded captions as text."""
    tokens = decoded.sentences.tokens.tolist()
    return [[model.vocabulary.decode(caption) for caption in captions] for captions in tokens]


@torch.no_grad()
def caption_sets_for_split(
    model: Captioner, split: Split, decode: Decode, batch_size: int
) -> list[list[str]]:
    """Return all captions that `decode` gives each image, with dropout off and in float32."""
    model.eval()
    caption_sets = []
    with fixed_weights():
        for regions in split.in_order(batch_size):
            caption_sets += decoded_texts(model, decode(model, regions))
    return caption_sets


def caption_split(model: Captioner, split: Split, decode: Decode, batch_size: int) -> list[str]:
    """Return the first caption that `decode` gives each image."""
    return [captions[0] for captions in caption_sets_for_split(model, split, decode, batch_size)]
