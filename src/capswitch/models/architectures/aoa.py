"""Attention on attention (Huang et al. 2019): a gate decides how much of what was found to use."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.attention import Norm, attend, by_head
from capswitch.models.architectures.recurrent import advance
from capswitch.models.body import Body, Memory, State
from capswitch.models.stepwise import Embedding, Linear


class Refiner(nn.Module):
    def __init__(self, size: int, heads: int, dropout: float, gate_dropout: float) -> None:
        super().__init__()
        self.heads, self.norm = heads, Norm(size)
        self.project, self.gate = nn.Linear(size, 3 * size), nn.Linear(2 * size, 2 * size)
        self.dropout, self.gate_dropout = nn.Dropout(dropout), nn.Dropout(gate_dropout)

    def forward(self, stream: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(stream)
        queries, keys, values = (by_head(n, self.heads) for n in self.project(normed).chunk(3, -1))
        found = attend(queries, keys, values, mask, self.dropout.p * self.training)
        gated = functional.glu(self.gate(self.gate_dropout(torch.cat([found, normed], -1))))
        refined: Tensor = stream + self.dropout(gated)
        return refined


@architecture("aoa", label="AoA", version=1)
class AoA(Body):
    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        embedding_size: Count = 1024,
        hidden_size: Count = 1024,
        refiner_layers: Count = 6,
        heads: Count = 8,
        dropout: Fraction = 0.5,
        attention_dropout: Fraction = 0.1,
        gate_dropout: Fraction = 0.3,
    ) -> None:
        super().__init__()
        self.hidden_size, self.heads, self.attention_dropout = hidden_size, heads, attention_dropout
        self.dropout = nn.Dropout(dropout)
        self.words = Embedding(vocabulary_size, embedding_size)
        self.regions = nn.Linear(feature_size, hidden_size)
        self.refiners = nn.ModuleList(
            Refiner(hidden_size, heads, attention_dropout, gate_dropout)
            for _ in range(refiner_layers)
        )
        self.refined_norm, self.query_norm = Norm(hidden_size), Norm(hidden_size)
        self.value_and_key = nn.Linear(hidden_size, 2 * hidden_size)
        self.lstm = nn.LSTMCell(embedding_size + hidden_size, hidden_size)
        self.query = Linear(hidden_size, hidden_size)
        self.gate = Linear(2 * hidden_size, 2 * hidden_size)

    def encode(self, regions: Regions) -> Memory:
        stream = self.dropout(self.regions(regions.features).relu())
        mask = regions.mask[:, None, None]
        for refiner in self.refiners:
            stream = refiner(stream, mask)
        stream = self.refined_norm(stream)
        values, keys = (by_head(n, self.heads) for n in self.value_and_key(stream).chunk(2, -1))
        return regions.mean(stream).float(), keys, values, mask

    def start(self, memory: Memory, width: int) -> State:
        return (memory[0].new_zeros(len(memory[0]), width, self.hidden_size),) * 3

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        mean, keys, values, mask = memory
        hidden, cell, context = state
        inputs = [self.dropout(self.words(tokens).relu()), mean[:, None] + self.dropout(context)]
        hidden, cell = advance(self.lstm, inputs, hidden, cell)
        queries = by_head(self.query(self.query_norm(hidden)), self.heads)
        found = attend(queries, keys, values, mask, self.attention_dropout * self.training)
        context = functional.glu(self.gate(torch.cat([found, hidden], -1)))
        return self.dropout(context), (hidden, cell, context)
