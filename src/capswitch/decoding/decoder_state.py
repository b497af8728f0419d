"""Where a search stands: the model's state for the images that are still being decoded."""

from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.data.batches import Regions, Sentences
from capswitch.models.body import select
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.stepwise import Packed, fixed_weights


class Decoded(NamedTuple):
    sentences: Sentences
    log_probs: Tensor  # [images, width], summed over each caption, its end token included

    def grouped(self, count: int) -> "Decoded":
        """From `Regions.repeated`, back to `count` captions for each image."""
        (tokens, lengths), sums = self
        sentences = Sentences(tokens.view(-1, count, tokens.shape[-1]), lengths.view(-1, count))
        return Decoded(sentences, sums.view(-1, count))


class DecoderState:
    def __init__(
        self, model: Captioner, regions: Regions, classifier: Classifier | None, width: int
    ) -> None:
        self.body = model.body
        self.classifier = model.classifier if classifier is None else classifier
        self.device = regions.features.device
        self.packed = Packed()
        self.memory = self.body.encode(regions)
        self.carried = self.body.start(self.memory, width)
        self.images = torch.arange(len(regions.features), device=self.device)
        shape = (len(self.images), width)
        self.tokens = torch.full(shape, model.vocabulary.start, device=self.device)

    def advance(self) -> Tensor:
        """Read `tokens`, and give the next ones' logits, [images, width, vocabulary]."""
        with fixed_weights(self.packed):
            hidden, self.carried = self.body.step(self.memory, self.carried, self.tokens)
            return self.classifier(hidden)

    def follow(self, parents: Tensor) -> None:
        self.carried = self.body.follow(self.carried, parents)

    def drop(self, finished: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """Leave out finished images, here and in `others`.

        Only on the CPU: to learn which they are, a GPU would have to wait for the host.
        """
        if self.device.type != "cpu" or not finished.any():
            return others
        kept = (~finished).nonzero()[:, 0]
        self.memory, self.carried = select(self.memory, kept), select(self.carried, kept)
        self.images, self.tokens = select((self.images, self.tokens), kept)
        return select(others, kept)
