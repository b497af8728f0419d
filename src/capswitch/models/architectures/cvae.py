"""The decoders of Wang et al. (2017): an LSTM that is given the image and a latent."""

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.kernels import lstm_step
from capswitch.core.param_types import Count, Fraction, Positive
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.recurrent import RecurrentBody
from capswitch.models.body import Memory, State


@architecture("cvae", label="CVAE", version=1, method_only=True)
class Cvae(RecurrentBody):
    """Takes its latent from `regions.latents`, or else the prior's likeliest component's mean."""

    means: Tensor  # [components, latent]: the prior's. This class has one component, at zero

    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        embedding_size: Count = 256,
        hidden_size: Count = 512,
        latent_size: Count = 150,
        prior_deviation: Positive = 0.1,
        dropout: Fraction = 0.5,
    ) -> None:
        super().__init__(vocabulary_size, feature_size, embedding_size, hidden_size, dropout)
        self.prior_deviation = prior_deviation
        self.lstm = nn.LSTMCell(embedding_size + hidden_size + latent_size, hidden_size)
        self.register_buffer("means", torch.zeros(1, latent_size))

    def component_logits(self, image: Tensor) -> Tensor:
        """Return the logits of the prior's components for pooled images, [images, components]."""
        return image.new_zeros(len(image), 1)

    def encode(self, regions: Regions) -> Memory:
        """Return the image and its latent, joined.

        Each step reads both: given them only before the first word, a small LSTM forgets.
        """
        image = self.pooled(regions)
        latents = regions.latents
        if latents is None:
            latents = self.means[self.component_logits(image).argmax(-1)]
        return (torch.cat([image, latents / self.prior_deviation], -1)[:, None],)

    def start(self, memory: Memory, width: int) -> State:
        return (self.zero_state(memory, width),) * 2

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        word = self.dropout(self.words(tokens))
        image_and_latent = memory[0].expand(-1, tokens.shape[1], -1)
        hidden, cell = lstm_step(self.lstm, [word, image_and_latent], *state)
        return self.dropout(hidden), (hidden, cell)


@architecture("gmm_cvae", label="GMM-CVAE", version=1, method_only=True)
class GmmCvae(Cvae):
    """The prior has a component for each kind of object, and a layer says which an image has."""

    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        embedding_size: Count = 256,
        hidden_size: Count = 512,
        latent_size: Count = 150,
        prior_deviation: Positive = 0.1,
        dropout: Fraction = 0.5,
        objects: Count = 80,
    ) -> None:
        super().__init__(
            vocabulary_size,
            feature_size,
            embedding_size=embedding_size,
            hidden_size=hidden_size,
            latent_size=latent_size,
            prior_deviation=prior_deviation,
            dropout=dropout,
        )
        self.means = nn.functional.normalize(torch.randn(objects, latent_size))
        self.detector = nn.Linear(hidden_size, objects)

    def component_logits(self, image: Tensor) -> Tensor:
        logits: Tensor = self.detector(image)
        return logits
