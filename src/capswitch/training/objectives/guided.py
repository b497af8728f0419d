"""Cross-entropy that also teaches a captioner the listener's view of every word."""

import torch
from torch.nn.functional import cross_entropy

from capswitch.data.batches import Batch, Split
from capswitch.decoding.rerank import word_fits
from capswitch.models.captioner import Captioner
from capswitch.models.matching.retriever import Listener
from capswitch.training.objective import Objective, Outcome


class GuidedCrossEntropy(Objective[Captioner]):
    """Cross-entropy with each word's logit lowered by `guidance` times its `word_fits` score.

    Only training lowers it, so the model learns to add that score. `listener_split` is the training
    split, with the listener's features.
    """

    def __init__(self, listener: Listener, listener_split: Split, guidance: float) -> None:
        self.listener = listener
        self.listener_split = listener_split
        self.guidance = guidance

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        hidden, captions = model.body.lesson(batch.regions, batch.captions)
        with torch.no_grad():
            listener_regions = self.listener_split.regions(batch.images)
            word_scores = word_fits(self.listener, listener_regions, model.vocabulary)
        inputs_per_image = captions.inputs[0].numel()
        image_of_target = captions.positions // inputs_per_image
        logits = model.classifier(hidden).sub(word_scores[image_of_target], alpha=self.guidance)
        return Outcome(cross_entropy(logits, captions.targets), {}, len(logits))
