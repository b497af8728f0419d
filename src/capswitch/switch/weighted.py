"""wFT: cross-entropy of the bias product, which spares words that the RL model is sure of."""

from dataclasses import dataclass

from capswitch.models.classifier import Classifier
from capswitch.switch.tuning import Trained


@dataclass(frozen=True)
class Weighted(Trained):
    beta_prime: float

    @property
    def frozen_weight(self) -> float:
        # A product of two softmaxes, normalised, is the softmax of the summed logits.
        return self.beta_prime

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"wft": tuned, "wft_bp": tuned.plus(frozen, self.beta_prime)}
