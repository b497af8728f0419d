"""Att2in (Rennie et al. 2017), in the maxout form that Honda et al. use."""

import torch
from torch import Tensor

from capswitch.core.cpu_tuning.layers import Linear
from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.models.architectures.recurrent import AttentiveBody
from capswitch.models.body import Memory, State


@architecture("att2in", label="Att2in", version=1)
class Att2in(AttentiveBody):
    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        embedding_size: Count = 512,
        hidden_size: Count = 512,
        attention_size: Count = 512,
        dropout: Fraction = 0.5,
    ) -> None:
        super().__init__(
            vocabulary_size, feature_size, embedding_size, hidden_size, attention_size, dropout
        )
        # Three gates, and two candidates for the cell's input, of which the larger counts.
        self.from_word = Linear(embedding_size, 5 * hidden_size)
        self.from_hidden = Linear(hidden_size, 5 * hidden_size)
        self.from_image = Linear(hidden_size, 2 * hidden_size)

    def start(self, memory: Memory, width: int) -> State:
        return (self.zero_state(memory, width),) * 2

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        hidden, cell = state
        word = self.relu_dropout(self.words(tokens))
        summed = self.from_word(word) + self.from_hidden(hidden)
        gates, candidates = summed.split([3 * self.hidden_size, 2 * self.hidden_size], dim=-1)
        input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, dim=-1)
        # The image reaches the cell's input alone, never its gates.
        candidates = candidates + self.from_image(self.attend(memory, hidden))
        cell = forget_gate * cell + input_gate * torch.maximum(*candidates.chunk(2, dim=-1))
        hidden = output_gate * cell.tanh()
        return self.dropout(hidden), (hidden, cell)
