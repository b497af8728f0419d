"""A body turns image features and a prefix into the hidden state that the classifier reads.

In every model's shapes, `width` is the number of captions for each image, such as a beam's.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.layers import gathered_gradients
from capswitch.core.devices import to_device
from capswitch.data.batches import ForcedCaptions, Regions
from capswitch.data.vocabulary import Vocabulary

# What is computed once for an image. Every tensor is [images, ...].
Memory = tuple[Tensor, ...]
# What is carried along each of an image's captions. Every tensor is [images, width, ...].
State = tuple[Tensor, ...]


def select(tensors: tuple[Tensor, ...], rows: Tensor) -> tuple[Tensor, ...]:
    """Return those rows of each tensor."""
    return tuple(tensor.index_select(0, rows) for tensor in tensors)


def flat_rows(indices: Tensor, width: int) -> Tensor:
    """Return indices within each image, [images, any], as rows of a flattened [images, width]."""
    first_rows = width * torch.arange(len(indices), device=indices.device)
    return (indices + first_rows[:, None]).flatten()


class Origin(NamedTuple):
    """What a new captioner is made from."""

    vocabulary: Vocabulary
    sizes: dict[str, Any]  # enough to build it again, without whatever it started from
    weights: dict[str, Tensor]  # any that are not random: 'body.…' and 'output.…'


class Body(nn.Module, ABC):
    """A captioner without its last layer. An architecture defines `encode`, `start` and `step`."""

    hidden_size: int
    vocabulary: Vocabulary  # its captioner sets this, once the body is built
    needs_boxes = False
    has_slow_steps = False  # if so, it pays to ask a GPU after each whether all captions have ended

    @classmethod
    def origin(cls, vocabulary: Vocabulary, sizes: dict[str, Any]) -> Origin:
        """Return what a new captioner starts from. A pretrained body gives its weights here."""
        return Origin(vocabulary, sizes, {})

    @abstractmethod
    def encode(self, regions: Regions) -> Memory:
        """Return what every step needs to know of the images."""

    @abstractmethod
    def start(self, memory: Memory, width: int) -> State:
        """Return the state before the first token, for `width` captions of each image."""

    @abstractmethod
    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read tokens [images, width]. Return [images, width, hidden_size], and the next state."""

    def reorder_state(self, state: State, parents: Tensor) -> State:
        """Return the state reordered for a beam search.

        `parents` is [images, new width]: which of its image's captions each new one continues.
        """
        if not state:
            return state
        rows = flat_rows(parents, state[0].shape[1])
        flat_state = tuple(tensor.flatten(0, 1) for tensor in state)
        return tuple(tensor.unflatten(0, parents.shape) for tensor in select(flat_state, rows))

    def new_classifier(self, vocabulary_size: int) -> nn.Linear:
        """Return a newly initialised output layer for this body."""
        return nn.Linear(self.hidden_size, vocabulary_size)

    def forward(self, regions: Regions, captions: ForcedCaptions) -> Tensor:
        """Return each target's hidden state under teacher forcing, [targets, hidden_size]."""
        return self.teacher_force(regions, captions, passes=1)[0]

    def lesson(self, regions: Regions, captions: ForcedCaptions) -> tuple[Tensor, ForcedCaptions]:
        """Return hidden states for CE training, and the captions with only those states' targets.

        By default, every word is a target.
        """
        return self(regions, captions), captions

    def teacher_force(
        self, regions: Regions, captions: ForcedCaptions, passes: int
    ) -> list[Tensor]:
        """Return the hidden states of teacher forcing, [targets, hidden_size], for each pass.

        Later passes repeat each step from the first pass's state, with new dropout masks.
        """
        device = regions.features.device
        width = captions.lengths.shape[1]
        # Longest first, so that each step drops the captions that have ended.
        lengths, order = captions.lengths.flatten().sort(descending=True, stable=True)
        steps = int(lengths[0])
        is_active = torch.arange(steps)[:, None] < lengths  # [steps, captions]
        rows = to_device(order, device)
        memory = select(self.encode(regions), rows // width)
        inputs = captions.inputs.flatten(0, 1).index_select(0, rows)
        state = self.start(memory, 1)
        outputs: list[list[Tensor]] = [[] for _ in range(passes)]
        with gathered_gradients():
            for time, active in enumerate(is_active.sum(1).tolist()):
                if active < len(memory[0]):
                    memory = tuple(tensor[:active] for tensor in memory)
                    state = tuple(tensor[:active] for tensor in state)
                tokens = inputs[:active, time, None]
                results = [self.step(memory, state, tokens) for _ in range(passes)]
                for output, (hidden, _) in zip(outputs, results, strict=True):
                    output.append(hidden.squeeze(1))
                _, state = results[0]
        # The outputs are ordered by time, and the targets by caption.
        times, ranks = is_active.nonzero(as_tuple=True)
        by_caption = to_device((order[ranks] * steps + times).argsort(), device)
        return [torch.cat(output).index_select(0, by_caption) for output in outputs]
