"""Self-critical sequence training (Rennie et al. 2017), with Luo's leave-one-out variant."""

from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Batches, ForcedCaptions, Regions, Sentences
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.sampling import greedy, sample
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.training.objective import Objective, Outcome
from capswitch.training.rewards.cider import CiderReward
from capswitch.training.rewards.reward import Reward, WeightedSum, rewards_of


class Rollout(NamedTuple):
    """Captions that were sampled without gradients, and then scored in one pass with them."""

    sentences: Sentences
    forced: ForcedCaptions  # the same captions, laid out for teacher forcing
    hidden: Tensor  # [targets, hidden]
    classifier: Classifier
    nll: Tensor  # [targets]: the negative log-likelihood of each sampled token

    @classmethod
    def of(cls, model: Captioner, regions: Regions, sentences: Sentences) -> "Rollout":
        """Run the model over the sampled `sentences` by teacher forcing, with gradients."""
        # Mixed precision caches its casts, and those made while sampling carry no gradient.
        torch.clear_autocast_cache()
        forced = ForcedCaptions.of(sentences, model.vocabulary.start, regions.features.device)
        hidden = model.body(regions, forced)
        nll = model.classifier.nll(hidden, forced.targets)
        return cls(sentences, forced, hidden, model.classifier, nll)

    @property
    def logits(self) -> Tensor:
        """Return [targets, vocabulary], computed anew at each use."""
        return self.classifier(self.hidden)

    def loss(self, advantages: Tensor) -> Tensor:
        """Return the mean over all tokens of `nll` times the `advantages`, [images, samples]."""
        return (self.forced.spread(advantages) * self.nll).mean()


def leave_one_out(rewards: Tensor) -> Tensor:
    """Return, for each sample, the mean reward of its image's other ones: [images, samples]."""
    return (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)


class SelfCritical(Objective[Captioner]):
    """REINFORCE on `samples` captions for each image. The reward is CIDEr unless one is given.

    The `baseline` is "greedy", the reward of the greedy caption, or "leave_one_out".
    """

    def __init__(
        self,
        reward: Reward | None = None,
        *,
        baseline: str = "greedy",
        samples: int = 5,
        max_steps: int = 20,
    ) -> None:
        self.reward = reward or CiderReward()
        self.baseline = baseline
        self.samples = samples
        self.max_steps = max_steps
        self.term_means: dict[str, Tensor] = {}  # of the latest samples, if the reward is a sum

    def prepare(self, model: Captioner, batches: Batches) -> None:
        self.reward.prepare(batches)

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        samples = self.draw(model, batch.regions).sentences
        rollout = Rollout.of(model, batch.regions, samples)
        with torch.no_grad():
            rewards = self.rewards(rollout, batch)
            baselines = self.baselines(model, batch, rewards)
        return self.outcome(rollout, rewards, rewards - baselines)

    def draw(self, model: Captioner, regions: Regions) -> Decoded:
        """Sample captions for each image, without gradients."""
        with torch.no_grad():
            return sample(model, regions, self.samples, max_steps=self.max_steps)

    def rewards(self, rollout: Rollout, batch: Batch) -> Tensor:
        """Return the reward of each sample: [images, samples]."""
        rewards = rewards_of(self.reward, rollout.sentences, batch)
        if isinstance(self.reward, WeightedSum):  # now, as the baseline may call it again
            self.term_means = self.reward.term_means
        return rewards

    def baselines(self, model: Captioner, batch: Batch, rewards: Tensor) -> Tensor:
        """Return what to subtract from the rewards: [images, 1] or [images, samples]."""
        if self.baseline == "greedy":
            return rewards_of(self.reward, self.greedy_captions(model, batch.regions), batch)
        return leave_one_out(rewards)

    def outcome(self, rollout: Rollout, rewards: Tensor, advantages: Tensor) -> Outcome:
        """Return the policy-gradient loss, and the mean rewards, baseline and advantage to log."""
        logged = {"reward": rewards, "baseline": rewards - advantages, "advantage": advantages}
        means = {name: values.mean() for name, values in logged.items()}
        return Outcome(rollout.loss(advantages), means | self.term_means, len(rollout.nll))

    def greedy_captions(self, model: Captioner, regions: Regions) -> Sentences:
        """Return each image's greedy caption, decoded with dropout off."""
        was_training = model.training
        decoded = greedy(model.eval(), regions, max_steps=self.max_steps)
        model.train(was_training)
        return decoded.sentences
