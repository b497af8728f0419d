"""Partial off-policy learning (Shi et al. 2021). Our reconstruction: see docs/diversity.md."""

import copy
from typing import Literal

import torch
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.core.param_types import Share
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, Regions, Sentences
from capswitch.decoding.decoder_state import Decoded
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Outcome, Setup
from capswitch.training.objectives.self_critical import Rollout, SelfCritical, leave_one_out
from capswitch.training.rewards.cider import MaxCider

_MAX_LOG_RATIO = 30.0  # its exponential, squared by Adam, is still finite


@objective("partial_off_policy", label="Partial off-policy", version=1, select="human_curve")
class PartialOffPolicy(SelfCritical):
    """SCST in which, with probability `epsilon`, the frozen CE model writes an image's samples.

    Those off-policy samples are rewarded with max-CIDEr. `weights` chooses their importance
    weights, and `advantage` how their rewards become advantages.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        epsilon: Share = 0.1,
        weights: Literal["one", "truncated", "exact"] = "one",
        advantage: Literal["reward", "positive", "leave_one_out", "greedy"] = "positive",
    ) -> None:
        super().__init__(**setup.rl)
        self.epsilon = epsilon
        self.weighting = weights
        self.advantage = advantage
        self.max_cider = MaxCider()

    def prepare(self, model: Captioner, batches: Batches) -> None:
        super().prepare(model, batches)
        self.max_cider.prepare(batches)
        self.frozen = copy.deepcopy(model).requires_grad_(False).eval()

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        if self.epsilon == 0:  # draw no random number, so that the run is that of SCST
            return super().__call__(model, batch)
        is_off_policy = torch.rand(len(batch.images)) < self.epsilon
        if not is_off_policy.any():
            return super().__call__(model, batch)
        samples, sampler_log_probs = self._draw_mixed(model, batch.regions, is_off_policy)
        rollout = Rollout.of(model, batch.regions, samples)
        with torch.no_grad():
            rewards = self.rewards(rollout, batch)
            on_policy = rewards - self.baselines(model, batch, rewards)
            model_log_probs = -rollout.forced.total(rollout.nll)
            weights = self._importance_weights(model_log_probs - sampler_log_probs)
            off_policy = weights * self._off_policy_advantages(model, batch, samples)
            mask = to_device(is_off_policy, rewards.device)[:, None]
            advantages = torch.where(mask, off_policy, on_policy)
        return self.outcome(rollout, rewards, advantages)

    def _draw_mixed(self, model: Captioner, regions: Regions, is_off_policy: Tensor) -> Decoded:
        """Sample from the frozen model where `is_off_policy`, [images], or else from `model`."""
        device = regions.features.device
        parts = []
        for captioner, mask in ((model, ~is_off_policy), (self.frozen, is_off_policy)):
            if mask.any():
                images = to_device(mask.nonzero()[:, 0], device)
                parts.append(self.draw(captioner, regions.take(images)))
        # The parts have the on-policy images first. These rows put them in the batch's order.
        rows = to_device(is_off_policy.argsort(stable=True).argsort(), device)
        tokens = torch.cat([part.sentences.tokens for part in parts])[rows]
        lengths = torch.cat([part.sentences.lengths for part in parts])[rows]
        log_probs = torch.cat([part.log_probs for part in parts])[rows]
        return Decoded(Sentences(tokens, lengths), log_probs)

    def _importance_weights(self, log_ratios: Tensor) -> Tensor:
        """Return each sample's weight, from log(the model's probability / the frozen model's)."""
        if self.weighting == "one":
            return torch.ones_like(log_ratios)
        limit = _MAX_LOG_RATIO if self.weighting == "exact" else 0
        return log_ratios.clamp(max=limit).exp()

    def _off_policy_advantages(self, model: Captioner, batch: Batch, samples: Sentences) -> Tensor:
        """Return each sample's advantage in max-CIDEr: [images, samples]."""
        rewards = self.max_cider(samples, batch)
        if self.advantage == "reward":
            return rewards
        if self.advantage == "greedy" or self.samples == 1:  # one sample has no others
            baselines = self.max_cider(self.greedy_captions(model, batch.regions), batch)
        else:
            baselines = leave_one_out(rewards)
        advantages = rewards - baselines
        return advantages.relu() if self.advantage == "positive" else advantages
