"""Where a search stands: the model's state for the images that are still being decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.core.cpu_tuning.packing import PackedWeights, fixed_weights
from capswitch.data.batches import Regions, Sentences
from capswitch.models.body import Body, Memory, select
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier

_encoded: ContextVar[tuple[Body, Regions, Memory] | None] = ContextVar("encoded", default=None)


@contextmanager
def encoded_once(body: Body, regions: Regions) -> Iterator[None]:
    """Encode the regions now, for all searches of them with this body in the block."""
    token = _encoded.set((body, regions, body.encode(regions)))
    try:
        yield
    finally:
        _encoded.reset(token)


def _memory_of(body: Body, regions: Regions) -> Memory:
    """Return `body.encode(regions)`, unless `encoded_once` has it already."""
    known_body, known_regions, memory = _encoded.get() or (None, None, ())
    return memory if known_body is body and known_regions is regions else body.encode(regions)


class Decoded(NamedTuple):
    """What a decoder returns: `width` captions for each image."""

    sentences: Sentences
    log_probs: Tensor  # [images, width], summed over each caption, its end token included

    def grouped(self, count: int) -> "Decoded":
        """Undo `Regions.repeated`: reshape [images * count, 1] to [images, count]."""
        tokens, lengths = self.sentences
        sentences = Sentences(tokens.view(-1, count, tokens.shape[-1]), lengths.view(-1, count))
        return Decoded(sentences, self.log_probs.view(-1, count))


class DecoderState:
    """Runs a captioner a token at a time, for `width` captions of each image.

    A decoder calls `advance`, chooses from the logits, and stores its choice in `tokens`.
    Without a `classifier`, the model's is used.
    """

    def __init__(
        self, model: Captioner, regions: Regions, classifier: Classifier | None, width: int
    ) -> None:
        self.model = model
        self.body = model.body
        self.classifier = model.classifier if classifier is None else classifier
        self.device = regions.features.device
        self.packed = PackedWeights()
        self.memory = _memory_of(self.body, regions)
        self.body_state = self.body.start(self.memory, width)
        # Where in `regions` the images are that have not been dropped.
        self.images = torch.arange(len(regions.features), device=self.device)
        shape = (len(self.images), width)
        self.tokens = torch.full(shape, model.vocabulary.start, device=self.device)

    def advance(self) -> Tensor:
        """Feed `tokens` to the model, and return the next logits: [images, width, vocabulary]."""
        with fixed_weights(self.packed):
            hidden, self.body_state = self.body.step(self.memory, self.body_state, self.tokens)
            return self.classifier(hidden)

    def reorder(self, parents: Tensor) -> None:
        """Reorder the beams. `parents`, [images, new width], name the beam that each continues."""
        self.body_state = self.body.reorder_state(self.body_state, parents)

    def drop(self, finished: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Stop decoding the `finished` images, and return `tensors` without their rows.

        `finished` is a mask, [images]. A GPU drops none, as the host would have to wait for it,
        except that a body with slow steps stops once all have finished.
        """
        if self.device.type == "cpu":
            is_worth_it = bool(finished.any())
        else:
            is_worth_it = self.body.has_slow_steps and bool(finished.all())
        if not is_worth_it:
            return tensors
        kept = (~finished).nonzero()[:, 0]
        self.memory = select(self.memory, kept)
        self.body_state = select(self.body_state, kept)
        self.images, self.tokens = select((self.images, self.tokens), kept)
        return select(tensors, kept)
