"""Embeds images and captions in one space, so that a caption can look for its image."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from capswitch.data.batches import Forced, Regions
from capswitch.data.vocabulary import Vocabulary
from capswitch.devices import send
from capswitch.models.pairing import Pairing


class Retriever(Pairing):
    kind = "retriever"

    def __init__(
        self, vocabulary: Vocabulary, feature_size: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__(
            vocabulary, feature_size=feature_size, hidden_size=hidden_size, dropout=dropout
        )
        self.dropout = nn.Dropout(dropout)
        self.region = nn.Linear(feature_size, hidden_size)
        self.image = nn.Linear(feature_size + hidden_size, hidden_size)
        self.words = nn.Embedding(len(vocabulary), hidden_size)
        nn.init.normal_(self.words.weight, std=0.1)
        self.reader = nn.GRU(hidden_size, hidden_size, batch_first=True)

    def all_pairs(self, regions: Regions, captions: Forced) -> Tensor:
        images = self.embed_images(regions)
        return self.embed_captions(captions).transpose(0, 1) @ images.T

    def embed_images(self, regions: Regions) -> Tensor:
        """[images, hidden], of unit length. The maximum keeps what only one region shows."""
        features = self.dropout(regions.features)
        strongest = (self.region(features).relu() * regions.mask[..., None]).amax(1)
        joined = torch.cat([regions.mean(features), strongest], dim=-1)
        return normalize(self.image(joined).float(), dim=-1)

    def embed_captions(self, captions: Forced) -> Tensor:
        """[images, width, hidden], of unit length: the mean of the GRU's states."""
        words = self.dropout(self.words(captions.inputs.flatten(0, 1)))
        states, _ = self.reader(words)
        real = torch.arange(words.shape[1]) < captions.lengths.reshape(-1, 1)
        summed = (states.float() * send(real, words.device)[..., None]).sum(1)
        return torch.unflatten(normalize(summed, dim=-1), 0, captions.lengths.shape)
