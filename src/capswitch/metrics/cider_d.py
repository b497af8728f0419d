"""CIDEr-D on token ids, a batch at a time, on any device."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capswitch.data.batches import Sentences

ORDERS = 4
SIGMA = 6.0
_FILLER = -2
_LAST_KEY = torch.iinfo(torch.int64).max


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
        known, rarities = [], []
        for order, keys in enumerate(self._keys(tokens), start=1):
            real = remaining >= order
            distinct, frequencies = _document_frequencies(keys[real], owners[real])
            known.append(distinct)
            rarities.append((self.log_images - frequencies.double().log()).to(dtype))
        # A row for each order, so that one search serves them all.
        self.known = torch.full((ORDERS, max(map(len, known))), _LAST_KEY)
        for row, distinct in zip(self.known, known, strict=True):
            row[: len(distinct)] = distinct
        self.known = self.known.to(device)
        self.rarity = pad_sequence(rarities, batch_first=True).to(device)

    def __call__(self, candidates: Sentences, references: Sentences) -> Tensor:
        """Each candidate's score, [images, candidates]. A good model gets about 1."""
        present = (references.lengths > 0).sum(-1, keepdim=True)
        return self.pairs(candidates, references).sum(-1) / present

    @torch.inference_mode()  # most of the time goes into calling many small operations
    def pairs(
        self,
        candidates: Sentences,
        references: Sentences,
        reference_norms: Tensor | None = None,
        *,
        plain: bool = False,
    ) -> Tensor:
        """Each candidate against each reference of its image, [images, candidates, references].

        `plain` is CIDEr without its D: no clipping, and no penalty for a difference in length.
        """
        words = _fenced(candidates)
        counts, weights = self._vectors(words)
        theirs = self.norms(references) if reference_norms is None else reference_norms
        norms = (counts * weights).sum(-1).sqrt()[..., None] * theirs[:, :, None]
        in_reference = _occurrences(words[:, :, None], _fenced(references)[:, None])
        counts, weights = counts[:, :, :, None], weights[:, :, :, None]
        clipped = counts if plain else counts.minimum(in_reference)
        overlap = (weights / counts.clamp(min=1) * clipped * in_reference).sum(-1)
        similarity = 10 * (overlap / norms.masked_fill(norms == 0, 1)).mean(0)
        if plain:
            return similarity
        gap = (candidates.lengths[:, :, None] - references.lengths[:, None]).to(similarity.dtype)
        return similarity * (-gap.square() / (2 * SIGMA**2)).exp()

    def norms(self, sentences: Sentences) -> Tensor:
        """[orders, images, width]. An n-gram that occurs c times adds c·idf² c times."""
        counts, weights = self._vectors(_fenced(sentences))
        return (counts * weights).sum(-1).sqrt()

    def _keys(self, tokens: Tensor) -> Iterator[Tensor]:
        """For each order, a number for the n-gram at every position; junk past the end."""
        keys = tokens
        yield keys
        for ahead in range(1, ORDERS):
            keys = tokens.roll(-ahead, -1).add_(keys, alpha=self.base)
            yield keys

    def _vectors(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """For the n-gram at each position: its count in its sentence, and its squared idf.

        Both are [orders, images, width, steps], and 0 where there is no n-gram.
        """
        counts = _occurrences(words, words)
        absent = counts == 0
        keys = torch.stack([*self._keys(words[..., :-1].long())]).masked_fill_(absent, _LAST_KEY)
        place = torch.searchsorted(self.known, keys.flatten(1))
        unknown = self.known.gather(1, place) != keys.flatten(1)
        rarity = self.rarity.gather(1, place).masked_fill_(unknown, self.log_images)
        return counts, rarity.view_as(keys).square_().masked_fill_(absent, 0)


def _occurrences(words: Tensor, among: Tensor) -> Tensor:
    """How often the n-gram at each of our positions is in the other sentence: [orders, ...]."""
    others = among.clamp(min=_FILLER + 1)  # so that no filler matches
    pairs = [max(sizes) for sizes in zip(words.shape[:-1], others.shape[:-1], strict=True)]
    # With the pairs of sentences last, every loop below runs over a long row.
    words, others = (n.expand(*pairs, -1).flatten(0, -2).T.contiguous() for n in (words, others))
    table = others[:, None] == words
    # Two n-grams are equal if n pairs of words are, along a diagonal of the table.
    stride, equal = (len(words) + 1) * words.shape[1], table.flatten()
    runs = equal.expand(ORDERS, -1).clone()
    for order in range(1, ORDERS):
        torch.bitwise_and(runs[order - 1, stride:], equal[:-stride], out=runs[order, :-stride])
    # Bytes add up several times faster, but hold no more than 255.
    hits = runs.view(torch.uint8) if len(others) < 256 else runs.int()
    counts = hits.view(ORDERS, *table.shape).sum(1, dtype=hits.dtype)[:, :-1]
    return counts.mT.contiguous().view(ORDERS, *pairs, len(words) - 1)


def _fenced(sentences: Sentences) -> Tensor:
    """With at least one filler after each sentence, at which every diagonal stops."""
    tokens = torch.nn.functional.pad(sentences.tokens.int(), (0, 1))
    places = torch.arange(tokens.shape[-1], device=tokens.device)
    return tokens.masked_fill_(places >= sentences.lengths[..., None], _FILLER)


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
    bound = keys.new_tensor([_LAST_KEY])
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
