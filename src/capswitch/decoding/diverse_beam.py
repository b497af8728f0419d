"""Diverse beam search (Vijayakumar et al. 2018), and sets of captions that all differ."""

from typing import Any

import torch
from torch import Tensor

from capswitch.core.param_types import Count, Weight
from capswitch.core.registry import sampler
from capswitch.data.batches import Regions, Sentences
from capswitch.decoding.beam import (
    FinishedCaptions,
    beam_search,
    empty_prefixes,
    extend_beams,
    suppress,
)
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.decoding.sampling import sample
from capswitch.decoding.stutter import suppress_stutters
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier

_OVERSAMPLING = 3  # this many times as many captions are drawn, as some will be alike


@sampler("diverse_beam", label="diverse beam", version=1, select="human_curve")
@torch.no_grad()
def diverse_beam(
    model: Captioner,
    regions: Regions,
    count: int = 1,
    *,
    classifier: Classifier | None = None,
    max_steps: int = 20,
    penalty: Weight = 0.5,
    group_size: Count = 1,
) -> Decoded:
    """Return the best caption of each of `count` groups of beams. Scores include the penalties.

    At each step, a word loses `penalty` for every beam of an earlier group that has just chosen it.
    """
    vocabulary = model.vocabulary
    state = DecoderState(model, regions, classifier, width=count * group_size)
    groups = [FinishedCaptions(state, 1, vocabulary.end, max_steps) for _ in range(count)]
    beam_scores = torch.zeros_like(state.tokens, dtype=torch.float32)  # [images, beams]
    beam_scores.view(-1, count, group_size)[..., 1:] = -torch.inf  # a group's beams start alike
    prefixes = empty_prefixes(state)
    for length in range(1, max_steps + 1):
        log_probs = state.advance().log_softmax(-1)
        suppress(log_probs, vocabulary.unknown)
        if model.no_stutter:
            suppress_stutters(log_probs, prefixes, vocabulary)
        scores = log_probs.add_(beam_scores[..., None])
        beam_scores, choices = _choose_by_group(scores, group_size, penalty)
        prefixes = extend_beams(state, prefixes, choices, len(vocabulary))

        ended = (state.tokens == vocabulary.end) | (length == max_steps)
        ended_scores = beam_scores.masked_fill(~ended, -torch.inf)
        for group, finished in enumerate(groups):
            beams = slice(group * group_size, (group + 1) * group_size)
            finished.add(prefixes[:, beams], ended_scores[:, beams], divisor=1.0)
        beam_scores = beam_scores.masked_fill(ended, -torch.inf)
        beam_scores, prefixes = state.drop(beam_scores.isinf().all(1), beam_scores, prefixes)
        if len(beam_scores) == 0:
            break
    tokens = torch.cat([finished.tokens for finished in groups], 1)
    lengths = torch.cat([finished.lengths for finished in groups], 1)
    scores = torch.cat([finished.log_probs for finished in groups], 1)
    return Decoded(Sentences(tokens, lengths), scores)


def _choose_by_group(scores: Tensor, group_size: int, penalty: float) -> tuple[Tensor, Tensor]:
    """Let each group in turn choose its best continuations from [images, beams, vocabulary].

    Return their penalised scores, and their indices into a flattened [beams, vocabulary].
    Both are [images, beams].
    """
    vocabulary_size = scores.shape[-1]
    times_chosen = torch.zeros_like(scores[:, 0])  # [images, vocabulary]
    beam_scores = []
    choices = []
    for group, group_scores in enumerate(scores.split(group_size, 1)):
        penalised = group_scores - penalty * times_chosen[:, None]
        top_scores, indices = penalised.flatten(1).topk(group_size)
        times_chosen.scatter_add_(1, indices % vocabulary_size, top_scores.isfinite().float())
        beam_scores.append(top_scores)
        choices.append(indices + group * group_size * vocabulary_size)
    return torch.cat(beam_scores, 1), torch.cat(choices, 1)


def distinct_captions(
    model: Captioner, regions: Regions, count: int, temperature: float | None, **options: Any
) -> list[list[str]]:
    """Return up to `count` different captions for each image, none empty or with an unknown word.

    They are sampled at the `temperature`, or without one come from diverse beam search. A plain
    beam search fills the places that are left.
    """
    oversampled = _OVERSAMPLING * count
    if temperature is None:
        preferred = diverse_beam(model, regions, count, **options)
    else:
        preferred = sample(model, regions, oversampled, temperature=temperature, **options)
    fallback = beam_search(model, regions, oversampled, beam_size=oversampled, **options)
    tokens = torch.cat([preferred.sentences.tokens, fallback.sentences.tokens], 1)

    vocabulary = model.vocabulary
    caption_sets = []
    for candidates in tokens.tolist():
        captions = [vocabulary.spell(ids) for ids in candidates if vocabulary.unknown not in ids]
        distinct = [caption for caption in dict.fromkeys(captions) if caption]
        caption_sets.append(distinct[:count])
    return caption_sets
