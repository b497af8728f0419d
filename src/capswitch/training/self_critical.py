"""Self-critical sequence training (Rennie et al. 2017), with Luo's leave-one-out variant."""

import torch
from torch import Tensor

from capswitch.data.batches import Batch, Batches, Forced, Regions, Sentences
from capswitch.decoding.sampling import greedy, sample
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Objective, Outcome
from capswitch.training.rewards import CiderReward, Reward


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
        with torch.no_grad():
            drawn = sample(model, batch.regions, self.samples, max_steps=self.max_steps).sentences
            rewards = self.reward(drawn, batch)
            if self.baseline == "greedy":
                baselines = self.reward(self.greedy_captions(model, batch.regions), batch)
            else:
                baselines = (rewards.sum(1, keepdim=True) - rewards) / (self.samples - 1)
        advantages = rewards - baselines
        logged = {"reward": rewards, "baseline": baselines, "advantage": advantages}
        return Outcome(
            policy_loss(model, batch.regions, drawn, advantages),
            {name: values.mean() for name, values in logged.items()},
        )

    def greedy_captions(self, model: Captioner, regions: Regions) -> Sentences:
        training = model.training
        decoded = greedy(model.eval(), regions, max_steps=self.max_steps)
        model.train(training)
        return decoded.sentences


def policy_loss(model: Captioner, regions: Regions, drawn: Sentences, advantages: Tensor) -> Tensor:
    """The mean, over all sampled tokens, of -advantage * log-probability."""
    # Mixed precision caches its casts, and those made while sampling carry no gradient.
    torch.clear_autocast_cache()
    forced = Forced.of(drawn, model.vocabulary.start, regions.features.device)
    logits = model.classifier(model.body(regions, forced))
    surprise = torch.nn.functional.cross_entropy(logits, forced.targets, reduction="none")
    return (forced.spread(advantages) * surprise).mean()
