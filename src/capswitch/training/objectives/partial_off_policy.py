"""Partial off-policy learning (Shi et al. 2021). Our reconstruction: see docs/diversity.md."""

import copy
from typing import Literal

import torch
from torch import Tensor

from capswitch.core.devices import send
from capswitch.core.param_types import Share
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, Regions, Sentences
from capswitch.decoding.decoder_state import Decoded
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Outcome, Setup
from capswitch.training.objectives.self_critical import Rollout, SelfCritical, leave_one_out
from capswitch.training.rewards.cider import MaxCider

_LARGEST_LOG_RATIO = 30.0  # its exponential, squared by Adam, is still finite


@objective("partial_off_policy", label="Partial off-policy", version=1, select="human_curve")
class PartialOffPolicy(SelfCritical):
    """With probability epsilon, the frozen CE model writes an image's samples, for max-CIDEr."""

    def __init__(
        self,
        setup: Setup,
        *,
        epsilon: Share = 0.1,
        weights: Literal["one", "truncated", "exact"] = "one",
        advantage: Literal["reward", "positive", "leave_one_out", "greedy"] = "positive",
    ) -> None:
        super().__init__(**setup.rl)
        self.epsilon, self.weights, self.advantage = epsilon, weights, advantage
        self.nearest = MaxCider()

    def prepare(self, model: Captioner, batches: Batches) -> None:
        super().prepare(model, batches)
        self.nearest.prepare(batches)
        self.frozen = copy.deepcopy(model).requires_grad_(False).eval()

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        # At epsilon 0 no random number is drawn, so that the run is that of SCST.
        off = torch.rand(len(batch.images)) < self.epsilon if self.epsilon else torch.tensor(False)
        if not off.any():
            return super().__call__(model, batch)
        drawn = self._draw_mixed(model, batch.regions, off)
        rollout = Rollout.of(model, batch.regions, drawn.sentences)
        with torch.no_grad():
            rewards = self.rewards(rollout, batch)
            on_policy = rewards - self.baselines(model, batch, rewards)
            log_ratios = -rollout.forced.total(rollout.surprise) - drawn.log_probs
            off_policy = self._weights(log_ratios) * self._advantages(model, batch, drawn.sentences)
            is_off = send(off, rewards.device)[:, None]
        return self.outcome(rollout, rewards, torch.where(is_off, off_policy, on_policy))

    def _draw_mixed(self, model: Captioner, regions: Regions, off: Tensor) -> Decoded:
        device, parts = regions.features.device, []
        for writer, own in ((model, ~off), (self.frozen, off)):
            if own.any():
                drawn = self.draw(writer, regions.take(send(own.nonzero()[:, 0], device)))
                parts.append((*drawn.sentences, drawn.log_probs))
        places = send(off.argsort(stable=True).argsort(), device)
        tokens, lengths, log_probs = (torch.cat(each)[places] for each in zip(*parts, strict=True))
        return Decoded(Sentences(tokens, lengths), log_probs)

    def _weights(self, log_ratios: Tensor) -> Tensor:
        if self.weights == "one":
            return torch.ones_like(log_ratios)
        return log_ratios.clamp(max=_LARGEST_LOG_RATIO if self.weights == "exact" else 0).exp()

    def _advantages(self, model: Captioner, batch: Batch, drawn: Sentences) -> Tensor:
        rewards = self.nearest(drawn, batch)
        if self.advantage == "reward":
            return rewards
        if self.advantage == "greedy" or self.samples == 1:  # one sample has no others
            signed = rewards - self.nearest(self.greedy_captions(model, batch.regions), batch)
        else:
            signed = rewards - leave_one_out(rewards)
        return signed.relu() if self.advantage == "positive" else signed
