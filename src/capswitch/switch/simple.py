"""sFT: cross-entropy on the classifier alone."""

from dataclasses import dataclass

from capswitch.models.classifier import Classifier
from capswitch.switch.tuning import Trained


@dataclass(frozen=True)
class Simple(Trained):
    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"sft": tuned}
