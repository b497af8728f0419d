"""Self-critical sequence training (Rennie et al. 2017), with Luo's leave-one-out variant."""

from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Batches, Forced, Regions, Sentences
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.sampling import greedy, sample
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.training.objective import Objective, Outcome
from capswitch.training.rewards.cider import CiderReward
from capswitch.training.rewards.reward import Reward


class Rollout(NamedTuple):
    """Captions that were sampled without gradients, and then scored in one pass with them."""

    sentences: Sentences
    forced: Forced
    hidden: Tensor  # [targets, hidden]
    classifier: Classifier
    surprise: Tensor  # [targets]: minus the log-probability

    @classmethod
    def of(cls, model: Captioner, regions: Regions, sentences: Sentences) -> "Rollout":
        # Mixed precision caches its casts, and those made while sampling carry no gradient.
        torch.clear_autocast_cache()
        forced = Forced.of(sentences, model.vocabulary.start, regions.features.device)
        hidden = model.body(regions, forced)
        surprise = model.classifier.surprise(hidden, forced.targets)
        return cls(sentences, forced, hidden, model.classifier, surprise)

    @property
    def logits(self) -> Tensor:
        """[targets, vocabulary]. Each use computes them."""
        return self.classifier(self.hidden)

    def loss(self, advantages: Tensor) -> Tensor:
        """The mean, over all sampled tokens, of -advantage * log-probability."""
        return (self.forced.spread(advantages) * self.surprise).mean()


def leave_one_out(rewards: Tensor) -> Tensor:
    return (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)


class SelfCritical(Objective[Captioner]):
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

    def prepare(self, model: Captioner, batches: Batches) -> None:
        self.reward.prepare(batches)

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        rollout = Rollout.of(model, batch.regions, self.draw(model, batch.regions).sentences)
        with torch.no_grad():
            rewards = self.rewards(rollout, batch)
            baselines = self.baselines(model, batch, rewards)
        return self.outcome(rollout, rewards, rewards - baselines)

    def draw(self, model: Captioner, regions: Regions) -> Decoded:
        with torch.no_grad():
            return sample(model, regions, self.samples, max_steps=self.max_steps)

    def rewards(self, rollout: Rollout, batch: Batch) -> Tensor:
        return self.reward(rollout.sentences, batch)

    def baselines(self, model: Captioner, batch: Batch, rewards: Tensor) -> Tensor:
        if self.baseline == "greedy":
            return self.reward(self.greedy_captions(model, batch.regions), batch)
        return leave_one_out(rewards)

    def outcome(self, rollout: Rollout, rewards: Tensor, advantages: Tensor) -> Outcome:
        logged = {"reward": rewards, "baseline": rewards - advantages, "advantage": advantages}
        means = {name: values.mean() for name, values in logged.items()}
        return Outcome(rollout.loss(advantages), means, len(rollout.surprise))

    def greedy_captions(self, model: Captioner, regions: Regions) -> Sentences:
        training = model.training
        decoded = greedy(model.eval(), regions, max_steps=self.max_steps)
        model.train(training)
        return decoded.sentences
