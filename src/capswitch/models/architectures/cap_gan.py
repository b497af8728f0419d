"""The generator of Shetty et al. (2017): residual LSTMs on words, the image and noise."""

import torch
from torch import Tensor, nn

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.recurrent import RecurrentBody, advance
from capswitch.models.body import Memory, State


@architecture("cap_gan", label="CapGAN", version=1, method_only=True)
class Generator(RecurrentBody):
    """Its latents are the noise. Without any, it draws some in training, and otherwise has none."""

    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        embedding_size: Count = 512,
        hidden_size: Count = 512,
        layers: Count = 3,
        noise_size: Count = 50,
        dropout: Fraction = 0.5,
    ) -> None:
        super().__init__(vocabulary_size, feature_size, embedding_size, hidden_size, dropout)
        self.noise_size = noise_size
        inputs = [embedding_size + hidden_size + noise_size, *[hidden_size] * (layers - 1)]
        self.lstms = nn.ModuleList(nn.LSTMCell(size, hidden_size) for size in inputs)

    def noise(self, regions: Regions) -> Tensor:
        return regions.features.new_empty(len(regions.mask), self.noise_size).uniform_(-1, 1)

    def encode(self, regions: Regions) -> Memory:
        image, noise = self.pooled(regions), regions.latents
        if noise is None:
            none = image.new_zeros(len(image), self.noise_size)
            noise = self.noise(regions) if self.training else none
        return (torch.cat([image, noise], -1)[:, None],)

    def start(self, memory: Memory, width: int) -> State:
        return (self.zeros(memory, width),) * (2 * len(self.lstms))

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        return self.read(memory, state, self.words(tokens))

    def read(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        """A step on embeddings, through which a gradient can reach the step before."""
        inputs, carried = [self.dropout(words), memory[0].expand(-1, words.shape[1], -1)], State()
        for layer, lstm in enumerate(self.lstms):
            assert isinstance(lstm, nn.LSTMCell)
            carried += advance(lstm, inputs, *state[2 * layer : 2 * layer + 2])
            inputs = [carried[-2] + inputs[0] if layer else carried[-2]]
        return self.dropout(inputs[0]), carried
