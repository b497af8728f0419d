"""Losses that weigh a word by its probability. The gradient passes through that weight too."""

from dataclasses import dataclass

from torch import Tensor

from capswitch.kinds import Weight
from capswitch.models.classifier import Classifier
from capswitch.switch.tuning import Trained


@dataclass(frozen=True)
class Focal(Trained):
    """Lin et al. 2017."""

    gamma: Weight = 1.0

    def word_loss(self, probability: Tensor) -> Tensor:
        return -(1 - probability).pow(self.gamma) * probability.log()

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"focal": tuned}


@dataclass(frozen=True)
class AntiFocal(Trained):
    """Raunak et al. 2020."""

    gamma: Weight = 1.0
    alpha: Weight = 1.0

    def word_loss(self, probability: Tensor) -> Tensor:
        return -(1 + self.alpha * probability).pow(self.gamma) * probability.log()

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"anti_focal": tuned}
