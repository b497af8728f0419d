"""The generator of Shetty et al. (2017): residual LSTMs on words, the image and noise."""

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.kernels import lstm_step
from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.recurrent import RecurrentBody
from capswitch.models.body import Memory, State


@architecture("cap_gan", label="CapGAN", version=1, method_only=True)
class Generator(RecurrentBody):
    """Takes its noise from `regions.latents`. Without those, it is random in training, or zero."""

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
        input_sizes = [embedding_size + hidden_size + noise_size] + [hidden_size] * (layers - 1)
        self.lstms = nn.ModuleList(nn.LSTMCell(size, hidden_size) for size in input_sizes)

    def sample_noise(self, regions: Regions) -> Tensor:
        """Return uniform noise between -1 and 1, [images, noise_size]."""
        return regions.features.new_empty(len(regions.mask), self.noise_size).uniform_(-1, 1)

    def encode(self, regions: Regions) -> Memory:
        image = self.pooled(regions)
        if regions.latents is not None:
            noise = regions.latents
        elif self.training:
            noise = self.sample_noise(regions)
        else:
            noise = image.new_zeros(len(image), self.noise_size)
        return (torch.cat([image, noise], -1)[:, None],)

    def start(self, memory: Memory, width: int) -> State:
        return (self.zero_state(memory, width),) * (2 * len(self.lstms))

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        return self.step_on_embeddings(memory, state, self.words(tokens))

    def step_on_embeddings(
        self, memory: Memory, state: State, words: Tensor
    ) -> tuple[Tensor, State]:
        """Take a `step` on word embeddings, through which a gradient can reach the step before."""
        (image_and_noise,) = memory
        inputs = [self.dropout(words), image_and_noise.expand(-1, words.shape[1], -1)]
        next_state: State = ()
        for layer, lstm in enumerate(self.lstms):
            assert isinstance(lstm, nn.LSTMCell)
            hidden, cell = lstm_step(lstm, inputs, state[2 * layer], state[2 * layer + 1])
            next_state += (hidden, cell)
            output = hidden if layer == 0 else hidden + inputs[0]  # a residual connection
            inputs = [output]
        return self.dropout(output), next_state
