"""The parts that the LSTM captioners share."""

import torch
from torch import Tensor, nn

from capswitch.core.products import in_float32_on_cpu
from capswitch.data.batches import Regions
from capswitch.models.body import Body, Memory
from capswitch.models.stepwise import Embedding, Linear, linear


class RecurrentBody(Body):
    """Word and region embeddings."""

    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        embedding_size: int,
        hidden_size: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.dropout = nn.Dropout(dropout)
        self.words = Embedding(vocabulary_size, embedding_size)
        self.regions = Linear(feature_size, hidden_size)

    def pooled(self, regions: Regions) -> Tensor:
        """One vector for the whole image."""
        return regions.mean(self.dropout(self.regions(regions.features).relu()))

    def zeros(self, memory: Memory, width: int) -> Tensor:
        return memory[0].new_zeros(len(memory[0]), width, self.hidden_size, dtype=torch.float32)


class AttentiveBody(RecurrentBody):
    """With additive attention over the regions."""

    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        embedding_size: int,
        hidden_size: int,
        attention_size: int,
        dropout: float,
    ) -> None:
        super().__init__(vocabulary_size, feature_size, embedding_size, hidden_size, dropout)
        self.key = Linear(hidden_size, attention_size)
        self.query = Linear(hidden_size, attention_size)
        self.score = nn.Linear(attention_size, 1)

    def activate(self, values: Tensor) -> Tensor:
        activated: Tensor = self.dropout(values.relu())
        return activated

    def encode(self, regions: Regions) -> Memory:
        values = self.activate(self.regions(regions.features))
        return values, self.key(values), ~regions.mask

    def attend(self, memory: Memory, hidden: Tensor) -> Tensor:
        """[images, width, hidden] -> a mix of the regions, of the same shape."""
        values, keys, padded = memory[:3]
        summed = keys[:, None] + self.query(hidden)[:, :, None]
        if in_float32_on_cpu(summed):
            # tanh(x) is 2 sigmoid(2x) - 1, and softmax ignores a shift. MKL's tanh is slow on AMD.
            scores = 2 * self.score(summed.mul_(2).sigmoid_()).squeeze(-1)
        else:
            scores = self.score(summed.tanh_()).squeeze(-1)
        weights: Tensor = scores.masked_fill(padded[:, None], -torch.inf).softmax(-1)
        return weights @ values


def advance(
    lstm: nn.LSTMCell, inputs: list[Tensor], hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    joined = torch.cat(inputs, dim=-1)
    if not joined.is_cpu:  # a GPU has one kernel for it all
        pair = lstm(joined.flatten(0, 1), (hidden.flatten(0, 1), cell.flatten(0, 1)))
        return pair[0].view_as(hidden), pair[1].view_as(cell)
    summed = linear(joined, lstm.weight_ih, lstm.bias_ih)
    summed = summed + linear(hidden, lstm.weight_hh, lstm.bias_hh)
    admit, retain, offer, emit = summed.chunk(4, dim=-1)
    cell = retain.sigmoid() * cell + admit.sigmoid() * offer.tanh()
    return emit.sigmoid() * cell.tanh(), cell
