"""Diverse beam search (Vijayakumar et al. 2018), and sets of captions that all differ."""

from typing import Any

import torch
from torch import Tensor

from capswitch.core.param_types import Count, Weight
from capswitch.core.registry import sampler
from capswitch.data.batches import Regions, Sentences
from capswitch.decoding.beam import Best, beam_search, suppress
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.decoding.sampling import sample
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier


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
    """The best caption of each of `count` groups. Their scores include the penalties.

    At each step, a word loses `penalty` for every beam of an earlier group that has just chosen it.
    """
    size, end = len(model.vocabulary), model.vocabulary.end
    state = DecoderState(model, regions, classifier, width=count * group_size)
    bests = [Best(state, 1, end, max_steps) for _ in range(count)]
    sums = torch.zeros_like(state.tokens, dtype=torch.float32)
    sums.view(-1, count, group_size)[..., 1:] = -torch.inf  # a group's beams start alike
    history = state.tokens[..., None][..., :0]
    for length in range(1, max_steps + 1):
        log_probs = suppress(state.advance().log_softmax(-1), model.vocabulary.unknown)
        taken = torch.zeros_like(log_probs[:, 0])
        steps: list[tuple[Tensor, Tensor]] = []
        for group, extended in enumerate(log_probs.add_(sums[..., None]).split(group_size, 1)):
            scores, choices = (extended - penalty * taken[:, None]).flatten(1).topk(group_size)
            taken.scatter_add_(1, choices % size, scores.isfinite().float())
            steps.append((scores, choices + group * group_size * size))
        sums, choices = (torch.cat(each, 1) for each in zip(*steps, strict=True))
        parents, tokens = choices // size, choices % size
        history = torch.cat([history.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)
        state.follow(parents)
        state.tokens = tokens
        ended = (tokens == end) | (length == max_steps)
        offers = history.split(group_size, 1), sums.masked_fill(~ended, -torch.inf).chunk(count, 1)
        for best, captions, scores in zip(bests, *offers, strict=True):
            best.offer(captions, scores, 1.0)
        sums = sums.masked_fill(ended, -torch.inf)
        sums, history = state.drop(sums.isinf().all(1), sums, history)
        if len(sums) == 0:
            break
    found = zip(*((best.tokens, best.lengths, best.sums) for best in bests), strict=True)
    tokens, lengths, scores = (torch.cat(each, 1) for each in found)
    return Decoded(Sentences(tokens, lengths), scores)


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
