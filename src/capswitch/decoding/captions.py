"""Decode a whole split into text."""

from collections.abc import Callable

import torch

from capswitch.data.batches import Regions, Split
from capswitch.decoding.decoder_state import Decoded
from capswitch.models.captioner import Captioner
from capswitch.models.stepwise import fixed_weights

Decode = Callable[[Captioner, Regions], Decoded]


def texts(model: Captioner, decoded: Decoded) -> list[list[str]]:
    return [[*map(model.vocabulary.decode, group)] for group in decoded.sentences.tokens.tolist()]


@torch.no_grad()
def sets_for_split(
    model: Captioner, split: Split, decode: Decode, batch_size: int
) -> list[list[str]]:
    """All captions of each image, with dropout off and in float32."""
    model.eval()
    batches = (decode(model, regions) for regions in split.in_order(batch_size))
    with fixed_weights():
        return [group for decoded in batches for group in texts(model, decoded)]


def caption_split(model: Captioner, split: Split, decode: Decode, batch_size: int) -> list[str]:
    return [group[0] for group in sets_for_split(model, split, decode, batch_size)]
