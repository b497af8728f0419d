"""The parts that the LSTM captioners share."""

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.kernels import additive_scores
from capswitch.core.cpu_tuning.layers import Embedding, Linear
from capswitch.data.batches import Regions
from capswitch.models.body import Body, Memory


class RecurrentBody(Body):
    """A body with embeddings for words and regions."""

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
        """Return the mean of each image's embedded regions, [images, hidden]."""
        return regions.mean(self.dropout(self.regions(regions.features).relu()))

    def zero_state(self, memory: Memory, width: int) -> Tensor:
        """Return zeros of [images, width, hidden]."""
        return memory[0].new_zeros(len(memory[0]), width, self.hidden_size, dtype=torch.float32)


class AttentiveBody(RecurrentBody):
    """A recurrent body with additive attention over the regions."""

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

    def relu_dropout(self, values: Tensor) -> Tensor:
        activated: Tensor = self.dropout(values.relu())
        return activated

    def encode(self, regions: Regions) -> Memory:
        """Return the attention's values and keys, and a mask that is true for padding."""
        values = self.relu_dropout(self.regions(regions.features))
        return values, self.key(values), ~regions.mask

    def attend(self, memory: Memory, hidden: Tensor) -> Tensor:
        """Return the mix of regions that each state attends to, [images, width, hidden]."""
        values, keys, padding_mask = memory[:3]
        scores = additive_scores(self.score, keys, self.query(hidden))
        weights = scores.masked_fill(padding_mask[:, None], -torch.inf).softmax(-1)
        return weights @ values
