"""The reward of Cho et al. (2022): CLIPScore, and the probability of being grammatical."""

from torch import Tensor

from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Sentences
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
    """SCST on a weighted sum of CLIPScore, grammar and CIDEr."""

    def __init__(
        self,
        setup: Setup,
        *,
        clip_weight: Weight = 2.0,
        grammar_weight: Weight = 1.0,
        cider_weight: Weight = 0.0,
    ) -> None:
        reward = WeightedSum(
            (1.0, ClipAndGrammar(setup.reward_model(), clip_weight, grammar_weight)),
            (cider_weight, CiderReward()),
        )
        super().__init__(reward, **setup.rl)


class ClipAndGrammar(Reward):
    """CLIPScore plus the probability of being grammatical, from one pass of the text encoder."""

    def __init__(self, model: RewardModel, clip_weight: float, grammar_weight: float) -> None:
        self.model = model
        self.clip_weight = clip_weight
        self.grammar_weight = grammar_weight

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        texts = [text for captions in self.texts(samples) for text in captions]
        text_embeddings, grammar_logits = self.model(texts)
        text_embeddings = text_embeddings.unflatten(0, samples.lengths.shape)
        grammar_logits = grammar_logits.unflatten(0, samples.lengths.shape)

        image_embeddings = self.model.images(self.split, batch.images)
        cosines = (text_embeddings * image_embeddings[:, None]).sum(-1)  # [images, samples]
        clip_scores = _CLIP_SCORE_SCALE * cosines.relu()
        grammar_probs = grammar_logits.softmax(-1)[..., 1]
        reward: Tensor = self.clip_weight * clip_scores + self.grammar_weight * grammar_probs
        return reward
