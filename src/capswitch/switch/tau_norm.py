"""Tau-normalisation (Kang et al. 2020): shrink each word's row by a power of its length."""

from dataclasses import dataclass

from capswitch.kinds import Share
from capswitch.models.classifier import Classifier
from capswitch.switch.tuning import Tuning


@dataclass(frozen=True)
class TauNorm(Tuning):
    tau: Share = 0.2

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        weight, bias = frozen
        lengths = weight.norm(dim=1, keepdim=True).clamp(min=1e-30)
        scaled = bias.sign() * bias.abs() ** (1 - self.tau)
        return {"tau_norm": Classifier(weight / lengths**self.tau, scaled)}
