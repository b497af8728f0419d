"""Diverse beam search (Vijayakumar et al. 2018)."""

import torch
from torch import Tensor

from capswitch.data.batches import Regions, Sentences
from capswitch.decoding.beam import Best, suppress
from capswitch.decoding.cursor import Cursor, Decoded
from capswitch.kinds import Count, Weight
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier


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
    cursor = Cursor(model, regions, classifier, width=count * group_size)
    bests = [Best(cursor, 1, end, max_steps) for _ in range(count)]
    sums = torch.zeros_like(cursor.tokens, dtype=torch.float32)
    sums.view(-1, count, group_size)[..., 1:] = -torch.inf  # a group's beams start alike
    history = cursor.tokens[..., None][..., :0]
    for length in range(1, max_steps + 1):
        log_probs = suppress(cursor.advance().log_softmax(-1), model.vocabulary.unknown)
        taken = torch.zeros_like(log_probs[:, 0])
        steps: list[tuple[Tensor, Tensor]] = []
        for group, extended in enumerate(log_probs.add_(sums[..., None]).split(group_size, 1)):
            scores, choices = (extended - penalty * taken[:, None]).flatten(1).topk(group_size)
            taken.scatter_add_(1, choices % size, scores.isfinite().float())
            steps.append((scores, choices + group * group_size * size))
        sums, choices = (torch.cat(each, 1) for each in zip(*steps, strict=True))
        parents, tokens = choices // size, choices % size
        history = torch.cat([history.take_along_dim(parents[..., None], 1), tokens[..., None]], -1)
        cursor.follow(parents)
        cursor.tokens = tokens
        ended = (tokens == end) | (length == max_steps)
        offers = history.split(group_size, 1), sums.masked_fill(~ended, -torch.inf).chunk(count, 1)
        for best, captions, scores in zip(bests, *offers, strict=True):
            best.offer(captions, scores, 1.0)
        sums = sums.masked_fill(ended, -torch.inf)
        sums, history = cursor.drop(sums.isinf().all(1), sums, history)
        if len(sums) == 0:
            break
    found = zip(*((best.tokens, best.lengths, best.sums) for best in bests), strict=True)
    tokens, lengths, scores = (torch.cat(each, 1) for each in found)
    return Decoded(Sentences(tokens, lengths), scores)
