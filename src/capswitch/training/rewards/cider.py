"""CIDEr-D as a reward, and its variants."""

import numpy as np
import torch
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.data.batches import Batch, Batches, Sentences
from capswitch.metrics.cider_d import ORDERS, CiderD
from capswitch.training.rewards.reward import Reward

_SENTENCES_AT_ONCE = 2000


class CiderReward(Reward):
    """CIDEr-D with the end token as a word, so that 'a dog on a bed with a' loses."""

    def prepare(self, batches: Batches) -> None:
        """Count the split's n-grams, and put its references into one padded table."""
        super().prepare(batches)
        corpus = [self._encode_with_end(image) for image in range(len(self.split))]
        self.cider = CiderD(corpus, len(self.split.vocabulary), self.split.device)

        # A reference that is cut short loses its end token: it did not end there.
        rows = [caption[: self.max_words] for captions in corpus for caption in captions]
        rows.append([])  # the last row pads the images that have fewer references
        table = Sentences.pad([rows])
        self.reference_tokens = table.tokens[0].numpy()  # [rows, steps]
        self.reference_lengths = table.lengths[0].numpy()  # [rows]
        reference_counts = [len(captions) for captions in corpus]
        self.row_offsets = np.cumsum([0, *reference_counts])  # [images + 1]

        # A third of the reward's work is the same in every epoch, so it is done here.
        self.reference_norms = self._compute_reference_norms(max(reference_counts))

    def _encode_with_end(self, image: int) -> list[list[int]]:
        """Return an image's references as token ids, each with the end token."""
        return [[*caption, self.split.vocabulary.end] for caption in self.split.encoded(image)]

    def _compute_reference_norms(self, max_references: int) -> Tensor:
        """Return the references' tf-idf norms: [n-gram orders, images, references]."""
        image_count = len(self.split)
        norms = torch.zeros(ORDERS, image_count, max_references, device=self.split.device)
        images_at_once = max(1, _SENTENCES_AT_ONCE // max_references)
        for start in range(0, image_count, images_at_once):
            stop = min(start + images_at_once, image_count)
            chunk = self.cider.norms(self.references(list(range(start, stop))))
            norms[:, start:stop, : chunk.shape[-1]] = chunk
        return norms

    def references(self, images: list[int]) -> Sentences:
        """Return these images' references, padded with empty ones: [images, references, steps]."""
        starts = self.row_offsets[:-1][images, None]
        stops = self.row_offsets[1:][images, None]
        rows = starts + np.arange((stops - starts).max())
        rows[rows >= stops] = -1  # the table's empty row
        lengths = self.reference_lengths[rows]
        tokens = self.reference_tokens[rows, : max(1, lengths.max())]
        return Sentences(torch.from_numpy(tokens), torch.from_numpy(lengths)).to(self.split.device)

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        references = self.references(batch.images)
        reference_counts = (references.lengths > 0).sum(-1, keepdim=True)
        images = to_device(torch.tensor(batch.images), self.split.device)
        norms = self.reference_norms[:, images, : references.lengths.shape[1]]
        pair_scores = self.cider.pairs(samples, references, norms)
        return self.combine(pair_scores, reference_counts, batch)

    def combine(self, pair_scores: Tensor, reference_counts: Tensor, batch: Batch) -> Tensor:
        """Reduce [images, samples, references] to [images, samples], here by the mean.

        `reference_counts`, [images, 1], leave out the padding.
        """
        return pair_scores.sum(-1) / reference_counts


class MaxCider(CiderReward):
    """The score against the nearest reference, so that several captions can be the best."""

    def combine(self, pair_scores: Tensor, reference_counts: Tensor, batch: Batch) -> Tensor:
        return pair_scores.amax(-1)


class WeightedCider(CiderReward):
    """CIDEr-D with `weights`, [training images, references]. Weights of 1 change nothing."""

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights

    def combine(self, pair_scores: Tensor, reference_counts: Tensor, batch: Batch) -> Tensor:
        weights = to_device(self.weights[batch.images, : pair_scores.shape[-1]], pair_scores.device)
        return (pair_scores * weights[:, None]).sum(-1) / reference_counts
