"""CIDEr-D on token ids, a batch at a time, on any device."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from capswitch.data.batches import Sentences

ORDERS = 4
SIGMA = 6.0


class _Grams(NamedTuple):
    """The n-gram that starts at each position of each sentence: [images, width, steps]."""

    keys: Tensor
    real: Tensor
    counts: Tensor  # how often that n-gram occurs in its sentence; 1 where there is none
    weights: Tensor  # its squared inverse document frequency; 0 where there is none

    def norms(self) -> Tensor:
        # An n-gram that occurs c times adds c times c·idf², which is its (c·idf)².
        return (self.counts * self.weights).sum(-1).sqrt()


class CiderD:
    """Document frequencies are fixed, from `corpus`: each image's references, as ids."""

    def __init__(
        self,
        corpus: Iterable[Iterable[Sequence[int]]],
        vocabulary_size: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        # Keys are exact below 65,536 tokens. Past that they wrap, and an odd base mixes well.
        self.base = vocabulary_size | 1
        tokens, remaining, owners = _flatten(corpus)
        self.log_images = math.log(int(owners[-1]) + 1)
        self.tables = []
        for order, keys in enumerate(self._keys(tokens), start=1):
            real = remaining >= order
            known, frequencies = _document_frequencies(keys[real], owners[real])
            rarity = self.log_images - frequencies.double().log()
            self.tables.append((known.to(device), rarity.to(dtype).to(device)))

    def __call__(self, candidates: Sentences, references: Sentences) -> Tensor:
        """Each candidate's score, [images, candidates]. A good model gets about 1."""
        present = (references.lengths > 0).sum(-1, keepdim=True)
        return self.pairs(candidates, references).sum(-1) / present

    def pairs(self, candidates: Sentences, references: Sentences) -> Tensor:
        """Each candidate against each reference of its image, [images, candidates, references]."""
        similarities = []
        for ours, theirs in zip(self._grams(candidates), self._grams(references), strict=True):
            same = ours.keys[:, :, None, :, None] == theirs.keys[:, None, :, None, :]
            in_reference = (same & theirs.real[:, None, :, None, :]).sum(-1)
            counts, weights = ours.counts[:, :, None], ours.weights[:, :, None]
            overlap = (counts.minimum(in_reference) * in_reference * weights / counts).sum(-1)
            norms = ours.norms()[:, :, None] * theirs.norms()[:, None]
            similarities.append(overlap / norms.masked_fill(norms == 0, 1))
        similarity = torch.stack(similarities).mean(0)
        gap = (candidates.lengths[:, :, None] - references.lengths[:, None]).to(similarity.dtype)
        return 10 * similarity * (-gap.square() / (2 * SIGMA**2)).exp()

    def _keys(self, tokens: Tensor) -> Iterator[Tensor]:
        """For each order, a number for the n-gram at every position; junk past the end."""
        keys = torch.zeros_like(tokens)
        for ahead in range(ORDERS):
            keys = keys * self.base + tokens.roll(-ahead, -1)
            yield keys

    def _grams(self, sentences: Sentences) -> Iterator[_Grams]:
        tokens, lengths = sentences
        remaining = lengths[..., None] - torch.arange(tokens.shape[-1], device=tokens.device)
        for order, keys in enumerate(self._keys(tokens), start=1):
            known, rarity = self.tables[order - 1]
            real = remaining >= order
            counts = ((keys[..., None] == keys[..., None, :]) & real[..., None, :]).sum(-1)
            place = torch.searchsorted(known, keys.contiguous())
            found = rarity[place].masked_fill(known[place] != keys, self.log_images)
            yield _Grams(keys, real, counts.clamp(min=1), found.square() * real)


def _flatten(corpus: Iterable[Iterable[Sequence[int]]]) -> tuple[Tensor, Tensor, Tensor]:
    """For each token: its id, how many tokens its sentence has from there on, and its image."""
    tokens, remaining, owners = array("q"), array("q"), array("q")
    for image, references in enumerate(corpus):
        for reference in references:
            tokens.extend(reference)
            remaining.extend(range(len(reference), 0, -1))
            owners.extend([image] * len(reference))
    first, second, third = (
        torch.frombuffer(values, dtype=torch.int64) for values in (tokens, remaining, owners)
    )
    return first, second, third


def _document_frequencies(keys: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted keys, and in how many images each occurs. A last key bounds every search."""
    keys, order = keys.sort(stable=True)
    owners = owners[order]
    first_in_image = torch.ones_like(keys, dtype=torch.bool)
    first_in_image[1:] = (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])
    bound = keys.new_tensor([torch.iinfo(torch.int64).max])
    known, counts = torch.cat([keys[first_in_image], bound]).unique_consecutive(return_counts=True)
    return known, counts


def text_cider(references: Sequence[Sequence[str]], captions: Sequence[str]) -> float:
    """Corpus CIDEr-D of tokenized text, times 100, by pycocoevalcap's conventions."""
    ids: dict[str, int] = {}

    def encode(texts: Sequence[str]) -> list[list[int]]:
        return [[ids.setdefault(word, len(ids)) for word in text.split()] for text in texts]

    truths = [encode(group) for group in references]
    outputs = [encode([caption]) for caption in captions]
    scorer = CiderD(truths, len(ids), torch.device("cpu"), torch.float64)
    parts = (slice(first, first + 500) for first in range(0, len(truths), 500))
    scores = [scorer(Sentences.pad(outputs[part]), Sentences.pad(truths[part])) for part in parts]
    return 100 * float(torch.cat(scores).mean())
