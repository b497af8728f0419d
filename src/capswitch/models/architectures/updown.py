"""UpDown (Anderson et al. 2018): one LSTM decides where to look, and another what to say."""

from torch import Tensor, nn

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.recurrent import AttentiveBody, advance
from capswitch.models.body import Memory, State


@architecture("updown", label="UpDown", version=1)
class UpDown(AttentiveBody):
    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        embedding_size: Count = 1000,
        hidden_size: Count = 1000,
        attention_size: Count = 512,
        dropout: Fraction = 0.5,
    ) -> None:
        super().__init__(
            vocabulary_size, feature_size, embedding_size, hidden_size, attention_size, dropout
        )
        self.whole_image = nn.Linear(feature_size, hidden_size)
        self.looker = nn.LSTMCell(2 * hidden_size + embedding_size, hidden_size)
        self.speaker = nn.LSTMCell(2 * hidden_size, hidden_size)

    def encode(self, regions: Regions) -> Memory:
        whole = self.activate(self.whole_image(regions.mean(regions.features)))
        return *super().encode(regions), whole

    def start(self, memory: Memory, width: int) -> State:
        return (self.zeros(memory, width),) * 4

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        look, look_cell, speech, speech_cell = state
        whole = memory[3][:, None].expand_as(speech)
        word = self.activate(self.words(tokens))
        look, look_cell = advance(self.looker, [speech, whole, word], look, look_cell)
        seen = self.attend(memory, look)
        speech, speech_cell = advance(self.speaker, [seen, look], speech, speech_cell)
        return self.dropout(speech), (look, look_cell, speech, speech_cell)
