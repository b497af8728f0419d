"""DiscCap (Luo et al. 2018): CIDEr, less a listener's loss at telling the batch's images apart."""

import torch
from torch import Tensor

from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, ForcedCaptions, Sentences
from capswitch.models.matching.retriever import Listener
from capswitch.training.objective import Setup
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward
from capswitch.training.rewards.reward import Reward, WeightedSum

_MARGIN = 0.2


@objective("disc_cap", label="DiscCap", version=1, needs=("listener",), keep_best="reward")
class DiscCap(SelfCritical):
    """SCST on CIDEr, less `weight` times the listener's loss."""

    def __init__(self, setup: Setup, *, weight: Weight = 1.0) -> None:
        reward = WeightedSum((1.0, CiderReward()), (-weight, ListenerLoss(setup.listener())))
        super().__init__(reward, **setup.rl)


class ListenerLoss(Reward):
    """The listener's hinge loss for each sample, with the rest of the batch as negatives."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        captions = ForcedCaptions.of(samples, self.split.vocabulary.start, self.split.device)
        cosines = self.listener.all_pairs(batch.regions, captions).float()
        return hardest_negative_loss(cosines).T


def hardest_negative_loss(cosines: Tensor) -> Tensor:
    """Return each pair's hinge loss against its hardest negative caption and image, as in VSE++.

    `cosines` are [samples, the caption's image, image], and the result is [samples, images].
    """
    positives = cosines.diagonal(dim1=1, dim2=2)
    is_positive = torch.eye(cosines.shape[1], dtype=torch.bool, device=cosines.device)
    negatives = cosines.masked_fill(is_positive, -torch.inf)
    caption_loss = (_MARGIN + negatives.amax(1) - positives).relu()
    image_loss = (_MARGIN + negatives.amax(2) - positives).relu()
    return caption_loss + image_loss
