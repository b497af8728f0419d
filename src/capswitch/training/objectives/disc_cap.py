"""DiscCap (Luo et al. 2018): CIDEr, less a listener's loss at telling the batch's images apart."""

import torch
from torch import Tensor

from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, Forced, Sentences
from capswitch.models.matching.retriever import Listener
from capswitch.training.objective import Setup
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward
from capswitch.training.rewards.reward import Reward, WeightedSum

_MARGIN = 0.2


@objective("disc_cap", label="DiscCap", version=1, needs=("listener",), keep_best="reward")
class DiscCap(SelfCritical):
    def __init__(self, setup: Setup, *, weight: Weight = 1.0) -> None:
        loss = ListenerLoss(Listener.load(setup.aids["listener"], torch.device("cpu")))
        super().__init__(WeightedSum((1.0, CiderReward()), (-weight, loss)), **setup.rl)


class ListenerLoss(Reward):
    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def prepare(self, batches: Batches) -> None:
        super().prepare(batches)
        self.listener.to(self.split.device)

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        captions = Forced.of(samples, self.split.vocabulary.start, self.split.device)
        return hardest_negatives(self.listener.all_pairs(batch.regions, captions).float()).T


def hardest_negatives(cosines: Tensor) -> Tensor:
    """[samples, the caption's image, image] -> hinge losses, [samples, images]."""
    own = cosines.diagonal(dim1=1, dim2=2)
    same = torch.eye(cosines.shape[1], dtype=torch.bool, device=cosines.device)
    others = cosines.masked_fill(same, -torch.inf)
    return (_MARGIN + others.amax(1) - own).relu() + (_MARGIN + others.amax(2) - own).relu()
