"""sFT: cross-entropy on the classifier alone."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from capswitch.models.classifier import Classifier
from capswitch.switch.tuning import Tuning


@dataclass(frozen=True)
class Simple(Tuning):
    def loss(self, logits: Tensor, targets: Tensor, frozen_logits: Callable[[], Tensor]) -> Tensor:
        return cross_entropy(logits, targets)

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"sft": tuned}
