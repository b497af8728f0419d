"""A body turns image features and a prefix into the hidden state that the classifier reads."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capswitch.core.devices import send
from capswitch.data.batches import Forced, Regions
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.stepwise import gathered_gradients

# What is computed once for an image. Every tensor is [images, ...].
Memory = tuple[Tensor, ...]
# What is carried along each of an image's captions. Every tensor is [images, width, ...].
State = tuple[Tensor, ...]


def select(tensors: tuple[Tensor, ...], images: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.index_select(0, images) for tensor in tensors)


def flat_rows(places: Tensor, width: int) -> Tensor:
    """Places within each image, [images, any], as rows of a flattened [images, width]."""
    return (places + width * torch.arange(len(places), device=places.device)[:, None]).flatten()


class Origin(NamedTuple):
    """What a new captioner is made from."""

    vocabulary: Vocabulary
    sizes: dict[str, Any]  # enough to build it again, without whatever it started from
    weights: dict[str, Tensor]  # any that are not random: 'body.…' and 'output.…'


class Body(nn.Module, ABC):
    hidden_size: int
    vocabulary: Vocabulary  # its captioner sets this, once the body is built
    needs_boxes = False

    @classmethod
    def origin(cls, vocabulary: Vocabulary, sizes: dict[str, Any]) -> Origin:
        """From the study's vocabulary and keys. A pretrained body has more to say."""
        return Origin(vocabulary, sizes, {})

    @abstractmethod
    def encode(self, regions: Regions) -> Memory: ...

    @abstractmethod
    def start(self, memory: Memory, width: int) -> State: ...

    @abstractmethod
    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read tokens [images, width], and give hidden states [images, width, hidden_size]."""

    def follow(self, state: State, parents: Tensor) -> State:
        """Continue each of [images, new width] from the state at that place of its image."""
        if not state:
            return state
        rows = flat_rows(parents, state[0].shape[1])
        flat = select(tuple(tensor.flatten(0, 1) for tensor in state), rows)
        return tuple(tensor.unflatten(0, parents.shape) for tensor in flat)

    def new_classifier(self, vocabulary_size: int) -> nn.Linear:
        return nn.Linear(self.hidden_size, vocabulary_size)

    def forward(self, regions: Regions, captions: Forced) -> Tensor:
        """Teacher forcing: one hidden state for each target, [targets, hidden_size]."""
        return self.force(regions, captions, passes=1)[0]

    def lesson(self, regions: Regions, captions: Forced) -> tuple[Tensor, Forced]:
        """For CE training: hidden states, and the captions with only those states' targets."""
        return self(regions, captions), captions

    def force(self, regions: Regions, captions: Forced, passes: int) -> list[Tensor]:
        """Later passes repeat each step with dropout masks of their own, and keep no state."""
        device = regions.features.device
        # Longest first, so that each step drops the captions that have ended.
        lengths, order = captions.lengths.flatten().sort(descending=True, stable=True)
        alive = torch.arange(int(lengths[0]))[:, None] < lengths
        rows = send(order, device)
        memory = select(self.encode(regions), rows // captions.lengths.shape[1])
        inputs = captions.inputs.flatten(0, 1).index_select(0, rows)
        state = self.start(memory, 1)
        outputs: list[list[Tensor]] = [[] for _ in range(passes)]
        with gathered_gradients():
            for time, count in enumerate(alive.sum(1).tolist()):
                if count < len(memory[0]):
                    memory = tuple(tensor[:count] for tensor in memory)
                    state = tuple(tensor[:count] for tensor in state)
                results = [self.step(memory, state, inputs[:count, time, None]) for _ in outputs]
                for output, (hidden, _) in zip(outputs, results, strict=True):
                    output.append(hidden.squeeze(1))
                state = results[0][1]
        times, places = alive.nonzero(as_tuple=True)
        by_caption = send((order[places] * len(alive) + times).argsort(), device)
        return [torch.cat(output).index_select(0, by_caption) for output in outputs]
