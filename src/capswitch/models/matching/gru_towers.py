"""An image tower and a text tower that are trained from scratch."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from capswitch.core.cpu_tuning.kernels import summed_gru_states
from capswitch.data.batches import ForcedCaptions, Regions


class PooledImageTower(nn.Module):
    """Embeds an image by the mean of its regions, and the maximum of a layer over them."""

    def __init__(self, feature_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.feature_dropout = nn.Dropout(dropout)
        self.region = nn.Linear(feature_size, hidden_size)
        self.image = nn.Linear(feature_size + hidden_size, hidden_size)

    def forward(self, regions: Regions) -> Tensor:
        """Return embeddings of unit length, [images, hidden]."""
        features = self.feature_dropout(regions.features)
        # The maximum keeps what only one region shows.
        maximum = (self.region(features).relu() * regions.mask[..., None]).amax(1)
        pooled = torch.cat([regions.mean(features), maximum], dim=-1)
        return normalize(self.image(pooled).float(), dim=-1)


class GruTextTower(nn.Module):
    """Embeds a caption by the mean of a GRU's states."""

    def __init__(self, vocabulary_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.word_dropout = nn.Dropout(dropout)
        self.words = nn.Embedding(vocabulary_size, hidden_size)
        nn.init.normal_(self.words.weight, std=0.1)
        self.reader = nn.GRU(hidden_size, hidden_size, batch_first=True)

    def forward(self, captions: ForcedCaptions) -> Tensor:
        """Return embeddings of unit length, [images, width, hidden]."""
        words = self.word_dropout(self.words(captions.inputs.flatten(0, 1)))
        summed = summed_gru_states(self.reader, words, captions.lengths.flatten())
        return torch.unflatten(normalize(summed, dim=-1), 0, captions.lengths.shape)
