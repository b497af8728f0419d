"""Attention on attention (Huang et al. 2019): a gate decides how much of what was found to use."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from capswitch.core.cpu_tuning.kernels import lstm_step
from capswitch.core.cpu_tuning.layers import Embedding, Linear
from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.attention import Norm, attend, split_heads
from capswitch.models.body import Body, Memory, State


class Refiner(nn.Module):
    """An encoder layer: gated self-attention over the regions."""

    def __init__(self, size: int, heads: int, dropout: float, gate_dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = Norm(size)
        self.project = nn.Linear(size, 3 * size)
        self.gate = nn.Linear(2 * size, 2 * size)
        self.dropout = nn.Dropout(dropout)
        self.gate_dropout = nn.Dropout(gate_dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(x)
        parts = self.project(normed).chunk(3, -1)
        queries, keys, values = (split_heads(part, self.heads) for part in parts)
        dropout = self.dropout.p if self.training else 0.0
        attended = attend(queries, keys, values, mask, dropout)
        gated = functional.glu(self.gate(self.gate_dropout(torch.cat([attended, normed], -1))))
        refined: Tensor = x + self.dropout(gated)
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
        self.hidden_size = hidden_size
        self.heads = heads
        self.attention_dropout = attention_dropout
        self.dropout = nn.Dropout(dropout)
        self.words = Embedding(vocabulary_size, embedding_size)
        self.regions = nn.Linear(feature_size, hidden_size)
        self.refiners = nn.ModuleList(
            Refiner(hidden_size, heads, attention_dropout, gate_dropout)
            for _ in range(refiner_layers)
        )
        self.refined_norm = Norm(hidden_size)
        self.query_norm = Norm(hidden_size)
        self.value_and_key = nn.Linear(hidden_size, 2 * hidden_size)
        self.lstm = nn.LSTMCell(embedding_size + hidden_size, hidden_size)
        self.query = Linear(hidden_size, hidden_size)
        self.gate = Linear(2 * hidden_size, 2 * hidden_size)

    def encode(self, regions: Regions) -> Memory:
        """Return the refined regions' mean, their keys and values, and their mask."""
        x = self.dropout(self.regions(regions.features).relu())
        mask = regions.mask[:, None, None]
        for refiner in self.refiners:
            x = refiner(x, mask)
        x = self.refined_norm(x)
        parts = self.value_and_key(x).chunk(2, -1)
        values, keys = (split_heads(part, self.heads) for part in parts)
        return regions.mean(x).float(), keys, values, mask

    def start(self, memory: Memory, width: int) -> State:
        zeros = memory[0].new_zeros(len(memory[0]), width, self.hidden_size)
        return zeros, zeros, zeros

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        mean, keys, values, mask = memory
        hidden, cell, context = state
        word = self.dropout(self.words(tokens).relu())
        image = mean[:, None] + self.dropout(context)
        hidden, cell = lstm_step(self.lstm, [word, image], hidden, cell)
        queries = split_heads(self.query(self.query_norm(hidden)), self.heads)
        dropout = self.attention_dropout if self.training else 0.0
        attended = attend(queries, keys, values, mask, dropout)
        context = functional.glu(self.gate(torch.cat([attended, hidden], -1)))
        return self.dropout(context), (hidden, cell, context)
