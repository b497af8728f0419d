"""Grounds a caption in an image's regions, by stacked cross attention (Lee et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from capswitch.core.devices import to_device
from capswitch.data.batches import ForcedCaptions, Regions
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.matching.retriever import MatchingModel

_INVERSE_TEMPERATURE = 9.0  # of the attention over words


class Matcher(MatchingModel):
    """Scores a pair by how well the caption's words account for each of the image's regions."""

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

    def all_pairs(self, regions: Regions, captions: ForcedCaptions) -> Tensor:
        words, mask = self._embed_words(captions)
        # i is the caption's image and c the image that it is scored against. w counts an image's
        # captions (the width), r regions, s steps and h hidden units.
        cosines = torch.einsum("crh,iwsh->wicrs", self._embed_regions(regions), words)
        words = words.transpose(0, 1)[:, :, None]
        mask = mask.transpose(0, 1)[:, :, None]
        return _region_scores(cosines, words, mask).sum(-1) / regions.mask.sum(-1)

    def ground(self, regions: Regions, captions: ForcedCaptions) -> Tensor:
        """Return each caption's scores for its image's regions, [images, width, regions].

        The width is the number of captions per image. A padded region scores 0.
        """
        words, mask = self._embed_words(captions)
        cosines = self._embed_regions(regions)[:, None] @ words.mT
        return _region_scores(cosines, words, mask)

    def _embed_regions(self, regions: Regions) -> Tensor:
        """Return [images, regions, hidden], of unit length, or zero where padded."""
        embedded = normalize(self.region(self.dropout(regions.features)), dim=-1)
        return embedded * regions.mask[..., None]

    def _embed_words(self, captions: ForcedCaptions) -> tuple[Tensor, Tensor]:
        """Return [images, width, steps, hidden] of unit length, and the mask of real steps."""
        tokens = captions.inputs
        lengths = captions.lengths.clamp(min=1)
        embedded = self.dropout(self.words(tokens.flatten(0, 1)))
        packed = pack_padded_sequence(
            embedded, lengths.flatten(), batch_first=True, enforce_sorted=False
        )
        states, _ = pad_packed_sequence(self.reader(packed)[0], batch_first=True)
        by_direction = states.view(*tokens.shape, 2, -1)
        words = normalize(by_direction.mean(-2), dim=-1)
        mask = torch.arange(tokens.shape[-1]) < lengths[..., None]
        return words, to_device(mask, tokens.device)


def _region_scores(cosines: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    """Return each region's cosine with the mix of words that it attends to, [..., regions].

    `cosines` is [..., regions, steps], `words` is [..., steps, hidden], and `mask` is [..., steps].
    """
    logits = _INVERSE_TEMPERATURE * normalize(leaky_relu(cosines, 0.1), dim=-2)
    weights = logits.masked_fill(~mask[..., None, :], -torch.inf).softmax(-1)
    # A mix's norm follows from the words' products, so the mix itself is never formed.
    squared_norms = ((weights @ (words @ words.mT)) * weights).sum(-1)
    return (weights * cosines).sum(-1) / squared_norms.clamp(min=1e-8).sqrt()
