"""Contrastive decoding: prefer the words that fit a picture better than its look-alikes.

A group of look-alikes is decoded together. Each picture reads all the captions of its group, so
one step gives p(word | picture i, caption j so far) for every i and j. See docs/look-alikes.md.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.data.batches import Regions
from capswitch.decoding.decoder_state import Decoded, DecoderState
from capswitch.decoding.whole_sentences import TokenKinds, WholeSentences
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier

DEFAULT_DETAIL = 0.5
MAX_STRENGTH = 4.0  # the weight of the contrast at detail 1
MIN_PLAUSIBILITY = 0.15  # a token needs this share of the likeliest token's probability
# For a chat model that has no prompt of the user's or a study's. Without the opening, a model that
# is asked for detail writes headings and lists.
DETAILED_PROMPT = (
    "Describe this image in one short sentence, with the details that set it apart from similar "
    "images."
)
OPENING = "The image shows"


@torch.no_grad()
def contrastive(
    model: Captioner,
    regions: Regions,
    group_sizes: Sequence[int],
    *,
    classifier: Classifier | None = None,
    detail: float = DEFAULT_DETAIL,
    max_steps: int = 20,
    opening: Sequence[int] = (),
) -> Decoded:
    """Return one caption for each image. `regions` has one group of look-alikes after another.

    `detail`, from 0 to 1, is the strength of the contrast. At 0, or in a group of one, a caption
    has the likeliest token at every step. With an `opening`, a caption is a single sentence that
    starts with those tokens.
    """
    vocabulary = model.vocabulary
    state = DecoderState(model, regions, classifier, width=max(group_sizes))
    captions = WholeSentences(vocabulary, sum(group_sizes), max_steps, state.device)
    slots, offsets, is_member = (to_device(each, state.device) for each in _layout(group_sizes))
    live = torch.ones_like(slots, dtype=torch.bool)
    is_last = captions.kinds.is_stop if opening else captions.kinds.is_end
    for step in range(max_steps):
        rows = torch.arange(len(slots), device=state.device)
        members = rows[:, None] + offsets  # [images, width]
        log_probs = state.advance().log_softmax(-1)  # [reading image, caption, vocabulary]
        own = log_probs[rows, slots]
        by_member = log_probs[members, slots[:, None]]  # [caption, reading image, vocabulary]
        by_member.masked_fill_(~is_member[..., None], -torch.inf)
        # The share of a token's probability, over the group, that comes from its own picture.
        log_shares = own - by_member.logsumexp(1)

        captions.restrict(own, state.images)
        scores = own + detail * MAX_STRENGTH * log_shares
        tokens = scores.masked_fill(~_is_plausible(own, captions.kinds), -torch.inf).argmax(-1)
        if step < len(opening):
            tokens.fill_(opening[step])
        tokens = tokens.masked_fill(~live, vocabulary.end)
        captions.append(tokens, own, state.images)
        state.tokens = tokens[members]

        live = ~is_last[tokens]
        is_group_done = ~live[members].any(1)
        live, slots, offsets, is_member = state.drop(is_group_done, live, slots, offsets, is_member)
        if len(live) == 0:
            break
    return captions.decoded()


def _layout(group_sizes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return where each image's group lies, in a form that stays true when groups are dropped.

    slots       [images], the image's place in its group
    offsets     [images, width], from the image's row to each member's
    is_member   [images, width], false where a small group is padded with the image itself
    """
    sizes = torch.tensor([size for size in group_sizes for _ in range(size)])
    slots = torch.tensor([slot for size in group_sizes for slot in range(size)])
    columns = torch.arange(max(group_sizes))
    is_member = columns < sizes[:, None]
    offsets = (columns - slots[:, None]) * is_member
    return slots, offsets, is_member


def _is_plausible(log_probs: Tensor, kinds: TokenKinds) -> Tensor:
    """Return the tokens that the contrast may choose from: [images, vocabulary].

    A sentence stops only where that is likeliest, or the contrast would leave fragments.
    """
    best = log_probs.amax(-1, keepdim=True)
    is_likely = log_probs >= best + math.log(MIN_PLAUSIBILITY)
    return torch.where(kinds.is_stop, log_probs == best, is_likely)
