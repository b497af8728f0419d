"""The reward of Cho et al. (2022): CLIPScore, and the probability of being grammatical."""

import torch
from torch import Tensor

from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, Sentences
from capswitch.models.matching.reward_model import RewardModel
from capswitch.training.objective import Setup
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward
from capswitch.training.rewards.reward import Reward, WeightedSum

_CLIP_SCORE_SCALE = 2.5


@objective(
    "clip_reward", label="CLIP reward", version=1, needs=("reward_model",), keep_best="reward"
)
class ClipReward(SelfCritical):
    def __init__(
        self,
        setup: Setup,
        *,
        clip_weight: Weight = 2.0,
        grammar_weight: Weight = 1.0,
        cider_weight: Weight = 0.0,
    ) -> None:
        model = RewardModel.load(setup.aids["reward_model"], torch.device("cpu"))
        own = FitAndGrammar(model, clip_weight, grammar_weight)
        super().__init__(WeightedSum((1.0, own), (cider_weight, CiderReward())), **setup.rl)


class FitAndGrammar(Reward):
    """One pass of the text encoder serves both terms."""

    def __init__(self, model: RewardModel, clip_weight: float, grammar_weight: float) -> None:
        self.model, self.clip_weight, self.grammar_weight = model, clip_weight, grammar_weight

    def prepare(self, batches: Batches) -> None:
        super().prepare(batches)
        self.model.to(self.split.device)

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        texts = list(map(self.split.vocabulary.decode, samples.tokens.flatten(0, 1).tolist()))
        embedded, verdicts = (
            each.unflatten(0, samples.lengths.shape) for each in self.model(texts)
        )
        cosines = (embedded * self.model.images(self.split, batch.images)[:, None]).sum(-1)
        fit = _CLIP_SCORE_SCALE * cosines.relu()
        reward: Tensor = self.clip_weight * fit + self.grammar_weight * verdicts.softmax(-1)[..., 1]
        return reward
