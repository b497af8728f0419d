"""Reranking: a wide beam proposes captions, and a listener helps to choose among them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from capswitch.core.devices import to_device
from capswitch.data.batches import Regions, Sentences
from capswitch.data.vocabulary import UNKNOWN, Vocabulary
from capswitch.decoding.beam import beam_search
from capswitch.decoding.captions import decoded_texts
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener

_EMPTY_PENALTY = 1e9  # finite, so that an empty caption still beats a place that holds none
_CUT_OFF_PENALTY = 1e3  # for a caption that reached `max_steps` without ending
_WORDS_AT_ONCE = 512


class Candidates(NamedTuple):
    """The captions to choose among. Each tensor is [images, candidates]."""

    captions: list[list[str]]
    log_probs: Tensor
    word_counts: Tensor
    listener_scores: Tensor

    def best(self, settings: Mapping[str, float], count: int = 1) -> list[list[str]]:
        """Return each image's best `count` captions under these weights, best first."""
        scores = self.log_probs + settings["length_weight"] * self.word_counts
        scores += settings["listener_weight"] * self.listener_scores
        scores -= _EMPTY_PENALTY * (self.word_counts == 0)
        rankings = scores.argsort(dim=1, descending=True, stable=True)[:, :count].tolist()
        return [
            [captions[index] for index in ranking]
            for captions, ranking in zip(self.captions, rankings, strict=True)
        ]


@torch.no_grad()
def propose(
    model: Captioner,
    listener: Listener,
    regions: Regions,
    classifier: Classifier,
    listener_regions: Regions | None = None,
    prefer_ended: bool = True,
    guidance: float = 0.0,
    **beam_options: Any,
) -> Candidates:
    """Return as many scored captions for each image as the beam is wide.

    An image's candidates depend on no other image. Give `listener_regions` if the listener reads
    other features than the captioner. `guidance` steers the beam to words that fit the image.
    """
    if listener_regions is None:
        listener_regions = regions
    bonuses = None
    if guidance:
        bonuses = guidance * word_fits(listener, listener_regions, model.vocabulary)
    count = beam_options["beam_size"]
    decoded = beam_search(model, regions, count, bonuses, classifier=classifier, **beam_options)

    # The listener reads text, as an imported captioner has another vocabulary.
    captions = decoded_texts(model, decoded)
    word_counts = torch.tensor([[len(caption.split()) for caption in group] for group in captions])
    device = regions.features.device
    listener_scores = listener.fits(listener_regions, listener.tokenize(captions, device))

    log_probs = decoded.log_probs
    if bonuses is not None:  # they only steer the search: the score of a full caption says more
        log_probs = log_probs - _total_bonuses(decoded.sentences.tokens, bonuses)
    if prefer_ended:  # a loop costs almost no probability, and so would win by its length
        is_cut_off = _last_tokens(decoded.sentences) != model.vocabulary.end
        log_probs = log_probs - _CUT_OFF_PENALTY * is_cut_off
    return Candidates(captions, log_probs, to_device(word_counts, device), listener_scores)


def _total_bonuses(tokens: Tensor, bonuses: Tensor) -> Tensor:
    """Return the summed bonuses of each caption's distinct tokens: [images, candidates]."""
    sorted_tokens = tokens.sort().values
    is_first = pad(sorted_tokens.diff() > 0, (1, 0), value=True)
    token_bonuses = bonuses[:, None].take_along_dim(sorted_tokens, -1)
    return (token_bonuses * is_first).sum(-1)


def _last_tokens(sentences: Sentences) -> Tensor:
    """Return the last token of each caption: [images, candidates]."""
    last_steps = (sentences.lengths - 1).clamp(min=0)
    return sentences.tokens.take_along_dim(last_steps[..., None], -1)[..., 0]


def word_fits(listener: Listener, regions: Regions, vocabulary: Vocabulary) -> Tensor:
    """Return how much better each token fits each image than the listener's average negative.

    The result is [images, vocabulary]. Each token is read as a caption of one word, and one that
    the listener does not know gets 0.
    """
    word_embeddings, baselines, word_of_token = _embed_words(listener, vocabulary)
    scores = listener.embed_images(regions) @ word_embeddings.T - baselines
    scores = pad(scores, (0, 1))  # index -1 finds this column of zeros
    return scores[:, word_of_token]


@lru_cache(maxsize=1)
def _embed_words(listener: Listener, vocabulary: Vocabulary) -> tuple[Tensor, Tensor, Tensor]:
    """Return the parts of `word_fits` that no image changes.

    They are the embeddings of the listener's words over its temperature, [words, hidden]; each
    word's log-mean-exp score against the negative images, [words]; and the index of each of the
    captioner's tokens among those words, or -1, [vocabulary].
    """
    words = listener.vocabulary.words
    device = listener.rivals.device
    embeddings = listener.embed_captions(listener.tokenize([words], device))[0]
    embeddings = embeddings / listener.settings["temperature"]
    log_partitions = [listener.log_partition(chunk) for chunk in embeddings.split(_WORDS_AT_ONCE)]
    baselines = torch.cat(log_partitions) - math.log(len(listener.rivals))

    indices = {word: index for index, word in enumerate(words) if word != UNKNOWN}
    token_texts = [vocabulary.decode([token]) for token in range(len(vocabulary))]
    word_of_token = torch.tensor([indices.get(text, -1) for text in token_texts])
    return embeddings, baselines, to_device(word_of_token, device)
