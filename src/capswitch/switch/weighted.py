"""wFT: cross-entropy of the bias product, which spares words that the RL model is sure of."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from capswitch.models.classifier import Classifier
from capswitch.switch.tuning import Tuning


@dataclass(frozen=True)
class Weighted(Tuning):
    beta_prime: float

    def loss(self, logits: Tensor, targets: Tensor, frozen_logits: Callable[[], Tensor]) -> Tensor:
        # A product of two softmaxes, normalised, is the softmax of the summed logits.
        return cross_entropy(logits.add(frozen_logits(), alpha=self.beta_prime), targets)

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"wft": tuned, "wft_bp": tuned.plus(frozen, self.beta_prime)}
