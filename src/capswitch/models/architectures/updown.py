"""UpDown (Anderson et al. 2018): one LSTM decides where to look, and another what to say."""

from torch import Tensor, nn

from capswitch.core.cpu_tuning.kernels import lstm_step
from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.recurrent import AttentiveBody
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
        # The paper's attention LSTM and language LSTM.
        self.looker = nn.LSTMCell(2 * hidden_size + embedding_size, hidden_size)
        self.speaker = nn.LSTMCell(2 * hidden_size, hidden_size)

    def encode(self, regions: Regions) -> Memory:
        image = self.relu_dropout(self.whole_image(regions.mean(regions.features)))
        return *super().encode(regions), image

    def start(self, memory: Memory, width: int) -> State:
        return (self.zero_state(memory, width),) * 4

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        attention_hidden, attention_cell, hidden, cell = state
        image = memory[3][:, None].expand_as(hidden)
        word = self.relu_dropout(self.words(tokens))
        attention_hidden, attention_cell = lstm_step(
            self.looker, [hidden, image, word], attention_hidden, attention_cell
        )
        attended = self.attend(memory, attention_hidden)
        hidden, cell = lstm_step(self.speaker, [attended, attention_hidden], hidden, cell)
        return self.dropout(hidden), (attention_hidden, attention_cell, hidden, cell)
