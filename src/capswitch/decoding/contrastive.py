"""Contrastive decoding: prefer the words that fit a picture better than its look-alikes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.data.batches import Regions, Sentences
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier

DEFAULT_DETAIL = 0.5
_MAX_STRENGTH = 3.0
_MIN_PLAUSIBILITY = 0.25


@torch.no_grad()
def contrastive(
    model: Captioner,
    regions: Regions,
    group_sizes: Sequence[int],
    *,
    classifier: Classifier | None = None,
    detail: float = DEFAULT_DETAIL,
    max_steps: int = 20,
) -> Decoded:
    """Return one caption for each image. `regions` has one group of look-alikes after another."""
    end = model.vocabulary.end
    state = DecoderState(model, regions, classifier, width=max(group_sizes))
    offsets, slots, is_member = (to_device(each, state.device) for each in _layout(group_sizes))
    tokens = slots.new_full((len(slots), max_steps), end)
    lengths = torch.zeros_like(slots)
    caption_log_probs = torch.zeros_like(slots, dtype=torch.float32)
    live = torch.ones_like(slots, dtype=torch.bool)
    for step in range(max_steps):
        rows = torch.arange(len(slots), device=state.device)
        members = rows[:, None] + offsets
        log_probs = state.advance().log_softmax(-1)
        own = log_probs[rows, slots]
        by_member = log_probs[members, slots[:, None]].masked_fill(~is_member[..., None], -math.inf)
        scores = own + detail * _MAX_STRENGTH * (own - by_member.logsumexp(1))
        is_plausible = own >= own.amax(-1, keepdim=True) + math.log(_MIN_PLAUSIBILITY)
        chosen = scores.masked_fill(~is_plausible, -math.inf).argmax(-1).masked_fill(~live, end)
        state.tokens = chosen[members]
        tokens[:, step].index_copy_(0, state.images, chosen)
        lengths.index_add_(0, state.images, live.long())
        caption_log_probs.index_add_(0, state.images, own[rows, chosen].masked_fill(~live, 0))
        live = chosen != end
        is_finished = ~live[members].any(1)
        live, offsets, slots, is_member = state.drop(is_finished, live, offsets, slots, is_member)
        if len(live) == 0:
            break
    return Decoded(Sentences(tokens[:, None], lengths[:, None]), caption_log_probs[:, None])


def _layout(group_sizes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    sizes = torch.tensor([size for size in group_sizes for _ in range(size)])
    slots = torch.tensor([slot for size in group_sizes for slot in range(size)])
    columns = torch.arange(max(group_sizes))
    is_member = columns < sizes[:, None]
    return (columns - slots[:, None]) * is_member, slots, is_member
