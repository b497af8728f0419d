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

_ORDERS = (1, 2, 3)


def richness(references: Sequence[Sequence[str]]) -> list[NDArray[np.float64]]:
    """Tdiv: for n from 1 to 3, a caption's summed idf of n-grams over the mean of all captions."""

    def grams(caption: str, n: int) -> list[tuple[str, ...]]:
        words = caption.split()
        return [tuple(words[first : first + n]) for first in range(len(words) - n + 1)]

    total = np.zeros(sum(map(len, references)))
    for n in _ORDERS:
        images = Counter(g for own in references for g in {g for c in own for g in grams(c, n)})
        captions = (grams(caption, n) for own in references for caption in own)
        sums = np.array([sum(math.log(len(references) / images[g]) for g in c) for c in captions])
        total += sums / (sums.mean() or 1)
    return np.split(total, np.cumsum([len(own) for own in references])[:-1])


@objective(
    "visual_paraphrase", label="Visual Paraphrase", version=1, architecture="visual_paraphrase"
)
class VisualParaphrase(Objective[Captioner]):
    def __init__(self, setup: Setup, *, margin: Weight = 0.1) -> None:
        self.margin, self.smoothing = margin, setup.ce.get("label_smoothing", 0.0)

    def prepare(self, model: Captioner, batches: Batches) -> None:
        self.batches = batches
        self.pairs = [
            [(a, b) for a, b in permutations(range(len(own)), 2) if own[b] > own[a] + self.margin]
            for own in richness([example.tokenized for example in batches.split.examples])
        ]
        if not any(self.pairs):
            raise CapswitchError(
                "visual_paraphrase: no image has one caption that is richer than another. Give "
                "several captions for each image, or lower comparisons.visual_paraphrase.margin."
            )

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        """Each image gives as many pairs as the batch has captions of it, or all that it has."""
        body, most = model.body, len(batch.picks[0])
        assert isinstance(body, Paraphraser)
        drawn = [
            (image, *self.pairs[image][n])
            for image in batch.images
            for n in torch.randperm(len(self.pairs[image]))[:most].tolist()
        ]
        images, *both = zip(*drawn or [(batch.images[0], 0, 0)], strict=True)
        regions = self.batches.split.regions(images)
        plain, rich = (self.batches.captions(images, [[n] for n in picks]) for picks in both)
        drafted = body.drafter(regions, plain)
        draft_loss = smoothed_loss(
            body.draft_output(drafted).float(), plain.targets, self.smoothing
        )
        hidden = body(regions._replace(latents=plain.padded(drafted)[:, 0]), rich)
        loss = draft_loss + smoothed_loss(model.classifier(hidden), rich.targets, self.smoothing)
        return Outcome(loss * bool(drawn), {"draft_loss": draft_loss}, len(hidden))
