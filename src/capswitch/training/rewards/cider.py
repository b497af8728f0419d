"""CIDEr-D as a reward, and its variants."""

import numpy as np
import torch
from torch import Tensor

from capswitch.core.devices import send
from capswitch.data.batches import Batch, Batches, Sentences
from capswitch.metrics.cider_d import ORDERS, CiderD
from capswitch.training.rewards.reward import Reward

_SENTENCES_AT_ONCE = 2000


class CiderReward(Reward):
    """CIDEr-D with the end token as a word, so that 'a dog on a bed with a' loses."""

    def prepare(self, batches: Batches) -> None:
        super().prepare(batches)
        corpus = [self._ended(image) for image in range(len(self.split))]
        self.cider = CiderD(corpus, len(self.split.vocabulary), self.split.device)
        # A reference that is cut short loses its end token: it did not end there.
        cut = [each[: self.max_words] for own in corpus for each in own]
        self.tokens, self.lengths = (n[0].numpy() for n in Sentences.pad([[*cut, []]]))
        self.starts = np.cumsum([0, *map(len, corpus)])
        # A third of the reward's work is the same in every epoch, so it is done here.
        most = max(map(len, corpus))
        self.norms = torch.zeros(ORDERS, len(self.split), most, device=self.split.device)
        for images in torch.arange(len(self.split)).split(max(1, _SENTENCES_AT_ONCE // most)):
            found = self.cider.norms(self.references(images.tolist()))
            self.norms[:, int(images[0]) : int(images[-1]) + 1, : found.shape[-1]] = found

    def _ended(self, image: int) -> list[list[int]]:
        return [[*caption, self.split.vocabulary.end] for caption in self.split.encoded(image)]

    def references(self, images: list[int]) -> Sentences:
        starts, stops = self.starts[:-1][images, None], self.starts[1:][images, None]
        rows = starts + np.arange((stops - starts).max())
        rows[rows >= stops] = -1  # the empty one
        lengths = self.lengths[rows]
        tokens = self.tokens[rows, : max(1, lengths.max())]
        return Sentences(torch.from_numpy(tokens), torch.from_numpy(lengths)).to(self.split.device)

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        references = self.references(batch.images)
        present = (references.lengths > 0).sum(-1, keepdim=True)
        images = send(torch.tensor(batch.images), self.split.device)
        norms = self.norms[:, images, : references.lengths.shape[1]]
        return self.combine(self.cider.pairs(samples, references, norms), present, batch)

    def combine(self, pairs: Tensor, present: Tensor, batch: Batch) -> Tensor:
        """[images, samples, references] -> [images, samples]. `present` counts the references."""
        return pairs.sum(-1) / present


class MaxCider(CiderReward):
    """The score against the nearest reference, so that several captions can be the best."""

    def combine(self, pairs: Tensor, present: Tensor, batch: Batch) -> Tensor:
        return pairs.amax(-1)


class WeightedCider(CiderReward):
    """Each reference has a weight, [training images, references]. Weights of 1 change nothing."""

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights

    def combine(self, pairs: Tensor, present: Tensor, batch: Batch) -> Tensor:
        own = send(self.weights[batch.images, : pairs.shape[-1]], pairs.device)
        return (pairs * own[:, None]).sum(-1) / present
