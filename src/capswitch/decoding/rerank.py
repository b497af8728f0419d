"""Our own method: a wide beam proposes captions, and a listener helps to choose among them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from capswitch.core.devices import send
from capswitch.data.batches import Regions
from capswitch.data.vocabulary import UNKNOWN, Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.captions import texts
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener

_NEVER = 1e9  # finite, so that an empty caption still beats a place that holds none
_CUT_OFF = 1e3
_WORDS_AT_ONCE = 512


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
    prefer_ended: bool = True,
    guidance: float = 0.0,
    **beam: Any,
) -> Candidates:
    """As many captions as the beam is wide. An image's candidates depend on no other image.

    `heard` are the listener's features, where they are not the captioner's.
    """
    heard, bonuses = heard or regions, None
    if guidance:
        bonuses = guidance * word_fits(listener, heard, model.vocabulary)
    decoded = beam_search(model, regions, beam["beam_size"], bonuses, classifier=classifier, **beam)
    # Through text, as an imported captioner has a vocabulary of its own.
    captions = texts(model, decoded)
    words = torch.tensor([[len(caption.split()) for caption in group] for group in captions])
    device = regions.features.device
    fits = listener.fits(heard, listener.read(captions, device))
    log_probs = decoded.log_probs
    if bonuses is not None:  # they only steer the search: the whole caption's fit says more
        ordered = decoded.sentences.tokens.sort().values
        is_first = pad(ordered.diff() > 0, (1, 0), value=True)
        log_probs = log_probs - (bonuses[:, None].take_along_dim(ordered, -1) * is_first).sum(-1)
    if prefer_ended:  # a loop costs almost no probability, and so would win by its length
        tokens, lengths = decoded.sentences
        last = tokens.take_along_dim((lengths - 1).clamp(min=0)[..., None], -1)[..., 0]
        log_probs = log_probs - _CUT_OFF * (last != model.vocabulary.end)
    return Candidates(captions, log_probs, send(words, device), fits)


def word_fits(listener: Listener, regions: Regions, vocabulary: Vocabulary) -> Tensor:
    """How much better each token alone fits each image than the mean rival: [images, vocabulary].

    It is 0 for a token that the listener does not know.
    """
    said, usual, places = _words_alone(listener, vocabulary)
    fits = listener.embed_images(regions) @ said.T - usual
    return pad(fits, (0, 1))[:, places]


@lru_cache(maxsize=1)
def _words_alone(listener: Listener, vocabulary: Vocabulary) -> tuple[Tensor, Tensor, Tensor]:
    """What no image changes: the words' embeddings, their rivals' score, and each token's word."""
    words, device = listener.vocabulary.words, listener.rivals.device
    alone = listener.embed_captions(listener.read([words], device))[0]
    said = alone / listener.settings["temperature"]
    usual = torch.cat([listener.rivalry(part) for part in said.split(_WORDS_AT_ONCE)])
    known = {word: place for place, word in enumerate(words) if word != UNKNOWN}
    places = [known.get(vocabulary.decode([token]), -1) for token in range(len(vocabulary))]
    return said, usual - math.log(len(listener.rivals)), send(torch.tensor(places), device)
