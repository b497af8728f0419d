"""Grounds a caption in an image's regions, by stacked cross attention (Lee et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from capswitch.core.devices import send
from capswitch.data.batches import Forced, Regions
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.matching.retriever import MatchingModel

_SHARPNESS = 9.0


class Matcher(MatchingModel):
    kind = "matcher"

    def __init__(
        self, vocabulary: Vocabulary, feature_size: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__(
            vocabulary, feature_size=feature_size, hidden_size=hidden_size, dropout=dropout
        )
        self.dropout = nn.Dropout(dropout)
        self.region = nn.Linear(feature_size, hidden_size)
        self.words = nn.Embedding(len(vocabulary), hidden_size)
        nn.init.normal_(self.words.weight, std=0.1)
        self.reader = nn.GRU(hidden_size, hidden_size, batch_first=True, bidirectional=True)

    def all_pairs(self, regions: Regions, captions: Forced) -> Tensor:
        words, real = self._words(captions)
        dots = torch.einsum("crh,iwsh->wicrs", self._regions(regions), words)
        words, real = words.transpose(0, 1)[:, :, None], real.transpose(0, 1)[:, :, None]
        return _ground(dots, words, real).sum(-1) / regions.mask.sum(-1)

    def ground(self, regions: Regions, captions: Forced) -> Tensor:
        """Each caption in its own image: [images, width, regions], 0 where padded."""
        words, real = self._words(captions)
        return _ground(self._regions(regions)[:, None] @ words.mT, words, real)

    def _regions(self, regions: Regions) -> Tensor:
        embedded = normalize(self.region(self.dropout(regions.features)), dim=-1)
        return embedded * regions.mask[..., None]

    def _words(self, captions: Forced) -> tuple[Tensor, Tensor]:
        """[images, width, steps, hidden] of unit length, and which steps are real."""
        inputs, lengths = captions.inputs, captions.lengths.clamp(min=1)
        embedded = self.dropout(self.words(inputs.flatten(0, 1)))
        packed = pack_padded_sequence(embedded, lengths.flatten(), True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.reader(packed)[0], batch_first=True)
        words = normalize(states.view(*inputs.shape, 2, -1).mean(-2), dim=-1)
        return words, send(torch.arange(inputs.shape[-1]) < lengths[..., None], inputs.device)


def _ground(dots: Tensor, words: Tensor, real: Tensor) -> Tensor:
    """Each region's cosine with its own mix of the words. `dots` is [..., regions, steps]."""
    affinity = _SHARPNESS * normalize(leaky_relu(dots, 0.1), dim=-2)
    weights = affinity.masked_fill(~real[..., None, :], -torch.inf).softmax(-1)
    # A mix's length follows from the words' products, so the mix itself is never formed.
    squares = ((weights @ (words @ words.mT)) * weights).sum(-1)
    return (weights * dots).sum(-1) / squares.clamp(min=1e-8).sqrt()
