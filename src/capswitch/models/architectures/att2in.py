"""Att2in (Rennie et al. 2017), in the maxout form that Honda et al. use."""

import torch
from torch import Tensor

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.models.architectures.recurrent import AttentiveBody
from capswitch.models.body import Memory, State
from capswitch.models.stepwise import Linear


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
        self.from_word = Linear(embedding_size, 5 * hidden_size)
        self.from_hidden = Linear(hidden_size, 5 * hidden_size)
        self.from_image = Linear(hidden_size, 2 * hidden_size)

    def start(self, memory: Memory, width: int) -> State:
        return (self.zeros(memory, width),) * 2

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        hidden, cell = state
        summed = self.from_word(self.activate(self.words(tokens))) + self.from_hidden(hidden)
        gates, offers = summed.split([3 * self.hidden_size, 2 * self.hidden_size], dim=-1)
        admit, retain, emit = gates.sigmoid().chunk(3, dim=-1)
        # The image reaches the cell's input alone, never its gates.
        offers = offers + self.from_image(self.attend(memory, hidden))
        cell = retain * cell + admit * torch.maximum(*offers.chunk(2, dim=-1))
        hidden = emit * cell.tanh()
        return self.dropout(hidden), (hidden, cell)
