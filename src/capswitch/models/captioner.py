"""A captioner is a body and a classifier, and carries its own vocabulary."""

from typing import Any

from capswitch.core.registry import bodies_of
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.body import Body
from capswitch.models.classifier import Classifier
from capswitch.models.stored import StoredModel


class Captioner(StoredModel):
    kind = "captioner"

    def __init__(
        self, vocabulary: Vocabulary, architecture: str, feature_size: int, sizes: dict[str, Any]
    ) -> None:
        super().__init__(
            vocabulary, architecture=architecture, feature_size=feature_size, sizes=sizes
        )
        build = bodies_of(architecture).load(architecture)
        self.body: Body = build(len(vocabulary), feature_size, **sizes)
        self.output = self.body.new_classifier(len(vocabulary))

    @property
    def classifier(self) -> Classifier:
        weight, bias = self.output.weight, self.output.bias
        return Classifier(weight, weight.new_zeros(len(weight)) if bias is None else bias)
