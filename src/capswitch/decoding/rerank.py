"""Our own method: a wide beam proposes captions, and a listener helps to choose among them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capswitch.core.devices import send
from capswitch.data.batches import Regions
from capswitch.decoding.beam import beam_search
from capswitch.decoding.captions import texts
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener

_NEVER = 1e9  # finite, so that an empty caption still beats a place that holds none
_CUT_OFF = 1e3


class Candidates(NamedTuple):
    """Each tensor is [images, candidates]."""

    captions: list[list[str]]
    log_probs: Tensor
    words: Tensor
    fits: Tensor  # the listener's scores

    def best(self, settings: Mapping[str, float], count: int = 1) -> list[list[str]]:
        """Each image's best captions, best first."""
        scores = self.log_probs + settings["length_weight"] * self.words
        scores += settings["listener_weight"] * self.fits
        scores -= _NEVER * (self.words == 0)
        orders = scores.argsort(dim=1, descending=True, stable=True)[:, :count].tolist()
        return [[own[n] for n in order] for own, order in zip(self.captions, orders, strict=True)]


@torch.no_grad()
def propose(
    model: Captioner,
    listener: Listener,
    regions: Regions,
    classifier: Classifier,
    heard: Regions | None = None,
    prefer_ended: bool = False,
    **beam: Any,
) -> Candidates:
    """As many captions as the beam is wide. An image's candidates depend on no other image.

    `heard` are the listener's features, where they are not the captioner's.
    """
    decoded = beam_search(model, regions, beam["beam_size"], classifier=classifier, **beam)
    # Through text, as an imported captioner has a vocabulary of its own.
    captions = texts(model, decoded)
    words = torch.tensor([[len(caption.split()) for caption in group] for group in captions])
    device = regions.features.device
    fits = listener.fits(heard or regions, listener.read(captions, device))
    log_probs = decoded.log_probs
    if prefer_ended:  # a loop costs almost no probability, and so would win by its length
        tokens, lengths = decoded.sentences
        last = tokens.take_along_dim((lengths - 1).clamp(min=0)[..., None], -1)[..., 0]
        log_probs = log_probs - _CUT_OFF * (last != model.vocabulary.end)
    return Candidates(captions, log_probs, send(words, device), fits)
