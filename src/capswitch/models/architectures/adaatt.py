"""AdaAtt (Lu et al. 2017): a sentinel lets the model attend to its own memory instead."""

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.layers import Linear
from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.recurrent import AttentiveBody
from capswitch.models.body import Memory, State


@architecture("adaatt", label="AdaAtt", version=1)
class AdaAtt(AttentiveBody):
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
        self.whole_image = nn.Linear(feature_size, hidden_size)
        # Four blocks for the LSTM, and a fifth for the sentinel's gate.
        self.from_word = Linear(embedding_size, 5 * hidden_size)
        self.from_image = nn.Linear(hidden_size, 5 * hidden_size)
        self.from_hidden = Linear(hidden_size, 5 * hidden_size)
        self.sentinel = Linear(hidden_size, hidden_size)
        self.speech = Linear(hidden_size, hidden_size)  # projects the LSTM's output
        self.mix = Linear(hidden_size, hidden_size)
        self.sentinel_key = Linear(hidden_size, attention_size)

    def encode(self, regions: Regions) -> Memory:
        image = self.relu_dropout(self.whole_image(regions.mean(regions.features)))
        return *super().encode(regions), self.from_image(image)

    def start(self, memory: Memory, width: int) -> State:
        return (self.zero_state(memory, width),) * 2

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        values, keys, padding_mask, from_image = memory
        hidden, cell = state
        word = self.relu_dropout(self.words(tokens))
        gates = self.from_word(word) + self.from_hidden(hidden) + from_image[:, None]
        input_gate, forget_gate, output_gate, candidate, sentinel_gate = gates.chunk(5, dim=-1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        sentinel = self.dropout(sentinel_gate.sigmoid() * cell.tanh())
        sentinel = self.relu_dropout(self.sentinel(sentinel))
        projected = self.dropout(self.speech(self.dropout(hidden)).tanh())

        # Attend to the sentinel and the regions together.
        query = self.query(projected)
        region_scores = self._attention_scores(keys[:, None] + query[:, :, None])
        sentinel_score = self._attention_scores(self.sentinel_key(sentinel) + query)[..., None]
        region_scores = region_scores.masked_fill(padding_mask[:, None], -torch.inf)
        weights = torch.cat([sentinel_score, region_scores], dim=-1).softmax(-1)
        context = weights[..., :1] * sentinel + weights[..., 1:] @ values
        return self.dropout(self.mix(context + projected).tanh()), (hidden, cell)

    def _attention_scores(self, keys_plus_query: Tensor) -> Tensor:
        scores: Tensor = self.score(self.dropout(keys_plus_query.tanh())).squeeze(-1)
        return scores
