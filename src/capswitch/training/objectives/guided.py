"""Cross-entropy that also teaches a captioner the listener's view of every word."""

import torch
from torch.nn.functional import cross_entropy

from capswitch.data.batches import Batch, Split
from capswitch.decoding.rerank import word_fits
from capswitch.models.captioner import Captioner
from capswitch.models.matching.retriever import Listener
from capswitch.training.objective import Objective, Outcome


class GuidedCrossEntropy(Objective[Captioner]):
    """Each word's logit is lowered by its fit in training alone, so the model learns to add it.

    `heard` is the training split, with the listener's features.
    """

    def __init__(self, listener: Listener, heard: Split, guidance: float) -> None:
        self.listener, self.heard, self.guidance = listener, heard, guidance

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        hidden, taught = model.body.lesson(batch.regions, batch.captions)
        with torch.no_grad():
            fits = word_fits(self.listener, self.heard.regions(batch.images), model.vocabulary)
        images = taught.positions // taught.inputs[0].numel()
        logits = model.classifier(hidden).sub(fits[images], alpha=self.guidance)
        return Outcome(cross_entropy(logits, taught.targets), {}, len(logits))
