"""Several different captions for a picture, for people to read."""

from typing import Any

import torch

from capswitch.data.batches import Regions
from capswitch.decoding.beam import beam_search
from capswitch.decoding.diverse_beam import diverse_beam
from capswitch.decoding.sampling import sample
from capswitch.models.captioner import Captioner

_SPARE = 3  # so many times as many are drawn, as some will be alike


def distinct_captions(
    model: Captioner, regions: Regions, count: int, temperature: float | None, **options: Any
) -> list[list[str]]:
    """From diverse beam search, or sampled at a temperature. A plain beam fills what is left."""
    if temperature is None:
        first = diverse_beam(model, regions, count, **options)
    else:
        first = sample(model, regions, _SPARE * count, temperature=temperature, **options)
    rest = beam_search(model, regions, _SPARE * count, beam_size=_SPARE * count, **options)
    tokens = torch.cat([first.sentences.tokens, rest.sentences.tokens], 1).tolist()
    words = model.vocabulary
    found = ((words.spell(each) for each in group if words.unknown not in each) for group in tokens)
    return [list(dict.fromkeys(filter(None, captions)))[:count] for captions in found]
