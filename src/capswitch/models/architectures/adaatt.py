"""AdaAtt (Lu et al. 2017): a sentinel lets the model attend to its own memory instead."""

import torch
from torch import Tensor, nn

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.recurrent import AttentiveBody
from capswitch.models.body import Memory, State
from capswitch.models.stepwise import Linear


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
        self.sentinel, self.speech, self.mix = (Linear(hidden_size, hidden_size) for _ in "123")
        self.sentinel_key = Linear(hidden_size, attention_size)

    def encode(self, regions: Regions) -> Memory:
        whole = self.activate(self.whole_image(regions.mean(regions.features)))
        return *super().encode(regions), self.from_image(whole)

    def start(self, memory: Memory, width: int) -> State:
        return (self.zeros(memory, width),) * 2

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        values, keys, padded, image = memory
        hidden, cell = state
        summed = self.from_word(self.activate(self.words(tokens))) + self.from_hidden(hidden)
        admit, retain, emit, offer, guard = (summed + image[:, None]).chunk(5, dim=-1)
        cell = retain.sigmoid() * cell + admit.sigmoid() * offer.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        sentinel = self.activate(self.sentinel(self.dropout(guard.sigmoid() * cell.tanh())))
        speech = self.dropout(self.speech(self.dropout(hidden)).tanh())
        query = self.query(speech)
        outward = self._scores(keys[:, None] + query[:, :, None])
        inward = self._scores(self.sentinel_key(sentinel) + query)[..., None]
        scores = torch.cat([inward, outward.masked_fill(padded[:, None], -torch.inf)], dim=-1)
        weights = scores.softmax(-1)
        context = weights[..., :1] * sentinel + weights[..., 1:] @ values
        return self.dropout(self.mix(context + speech).tanh()), (hidden, cell)

    def _scores(self, summed: Tensor) -> Tensor:
        scores: Tensor = self.score(self.dropout(summed.tanh())).squeeze(-1)
        return scores
