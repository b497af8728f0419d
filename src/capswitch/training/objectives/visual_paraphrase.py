"""Visual Paraphrase (Liu et al. 2019): learn a plain reference, and from that a richer one."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import torch
from numpy.typing import NDArray

from capswitch.core.errors import CapswitchError
from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches
from capswitch.models.architectures.visual_paraphrase import Paraphraser
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Objective, Outcome, Setup
from capswitch.training.objectives.cross_entropy import smoothed_loss

_NGRAM_ORDERS = (1, 2, 3)


def richness(references: Sequence[Sequence[str]]) -> list[NDArray[np.float64]]:
    """Return an array for each image, with how informative each of its references is.

    This is the paper's Tdiv: a caption's summed idf of n-grams, over the mean of that for all
    captions, added up for n from 1 to 3.
    """
    reference_counts = [len(captions) for captions in references]
    scores = np.zeros(sum(reference_counts))
    for order in _NGRAM_ORDERS:
        idf_sums = _summed_idf(references, order)
        scores += idf_sums / (idf_sums.mean() or 1)
    return np.split(scores, np.cumsum(reference_counts)[:-1])


def _summed_idf(references: Sequence[Sequence[str]], order: int) -> NDArray[np.float64]:
    """Return the summed idf of each caption's n-grams, [all captions]. A document is an image."""
    document_counts: Counter[tuple[str, ...]] = Counter()
    for captions in references:
        document_counts.update({ngram for text in captions for ngram in _ngrams(text, order)})
    idf = {ngram: math.log(len(references) / count) for ngram, count in document_counts.items()}
    sums = []
    for captions in references:
        for text in captions:
            sums.append(sum(idf[ngram] for ngram in _ngrams(text, order)))
    return np.array(sums)


def _ngrams(caption: str, order: int) -> list[tuple[str, ...]]:
    words = caption.split()
    return [tuple(words[start : start + order]) for start in range(len(words) - order + 1)]


@objective(
    "visual_paraphrase", label="Visual Paraphrase", version=1, architecture="visual_paraphrase"
)
class VisualParaphrase(Objective[Captioner]):
    """Cross-entropy of the draft on a plain reference, and of the caption on a richer one."""

    def __init__(self, setup: Setup, *, margin: Weight = 0.1) -> None:
        self.margin = margin
        self.smoothing = setup.ce.get("label_smoothing", 0.0)

    def prepare(self, model: Captioner, batches: Batches) -> None:
        """List each image's (plain, rich) pairs of references that differ by over the margin."""
        self.batches = batches
        self.pairs = []
        for scores in richness([example.tokenized for example in batches.split.examples]):
            pairs = permutations(range(len(scores)), 2)
            self.pairs.append(
                [
                    (plain, rich)
                    for plain, rich in pairs
                    if scores[rich] > scores[plain] + self.margin
                ]
            )
        if not any(self.pairs):
            raise CapswitchError(
                "visual_paraphrase: no image has one caption that is richer than another. Give "
                "several captions for each image, or lower comparisons.visual_paraphrase.margin."
            )

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        body = model.body
        assert isinstance(body, Paraphraser)
        drawn = self._draw_pairs(batch)
        has_pairs = bool(drawn)
        if not has_pairs:  # the loop still needs a loss with a graph, so use a filler
            drawn = [(batch.images[0], 0, 0)]
        images, plain_picks, rich_picks = zip(*drawn, strict=True)
        regions = self.batches.split.regions(images)
        plain = self.batches.captions(images, [[pick] for pick in plain_picks])
        rich = self.batches.captions(images, [[pick] for pick in rich_picks])

        draft_hidden = body.drafter(regions, plain)
        draft_logits = body.draft_output(draft_hidden).float()
        draft_loss = smoothed_loss(draft_logits, plain.targets, self.smoothing)
        hidden = body(regions._replace(latents=plain.padded(draft_hidden)[:, 0]), rich)
        loss = draft_loss + smoothed_loss(model.classifier(hidden), rich.targets, self.smoothing)
        if not has_pairs:
            loss = loss * 0
        return Outcome(loss, {"draft_loss": draft_loss}, len(hidden))

    def _draw_pairs(self, batch: Batch) -> list[tuple[int, int, int]]:
        """Return random (image, plain, rich), for each image as many as the batch has captions.

        An image with fewer pairs gives all that it has.
        """
        captions_per_image = len(batch.picks[0])
        drawn = []
        for image in batch.images:
            pairs = self.pairs[image]
            for index in torch.randperm(len(pairs))[:captions_per_image].tolist():
                plain, rich = pairs[index]
                drawn.append((image, plain, rich))
        return drawn
