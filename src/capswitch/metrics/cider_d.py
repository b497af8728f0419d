"""CIDEr-D on token ids, a batch at a time, on any device."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capswitch.data.batches import Sentences

ORDERS = 4  # n-grams of 1 to 4 words
SIGMA = 6.0  # of the Gaussian length penalty, in words
_PAD = -2
_SENTINEL_KEY = torch.iinfo(torch.int64).max  # sorts after every n-gram's key
_IMAGES_AT_ONCE = 500


class CiderD:
    """A scorer whose idf is fixed by `corpus`, which has each image's references as token ids."""

    def __init__(
        self,
        corpus: Iterable[Iterable[Sequence[int]]],
        vocabulary_size: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        # An n-gram's key has its token ids as digits in this base. Keys are exact below 65,536
        # tokens. Past that they overflow and act as hashes, which an odd base spreads well.
        self.base = vocabulary_size | 1
        tokens, tokens_left, image_ids = _flatten(corpus)
        self.log_num_images = math.log(int(image_ids[-1]) + 1)
        keys_by_order, idf_by_order = [], []
        for order, keys in enumerate(self._ngram_keys(tokens), start=1):
            fits = tokens_left >= order
            distinct_keys, frequencies = _document_frequencies(keys[fits], image_ids[fits])
            keys_by_order.append(distinct_keys)
            idf_by_order.append((self.log_num_images - frequencies.double().log()).to(dtype))
        # A row for each order, so that one search serves them all.
        sorted_keys = torch.full((ORDERS, max(map(len, keys_by_order))), _SENTINEL_KEY)
        for row, distinct_keys in zip(sorted_keys, keys_by_order, strict=True):
            row[: len(distinct_keys)] = distinct_keys
        self.sorted_keys = sorted_keys.to(device)
        self.idf = pad_sequence(idf_by_order, batch_first=True).to(device)

    def __call__(self, candidates: Sentences, references: Sentences) -> Tensor:
        """Return each candidate's score, [images, candidates]. A good model gets about 1."""
        num_references = (references.lengths > 0).sum(-1, keepdim=True)
        return self.pairs(candidates, references).sum(-1) / num_references

    @torch.inference_mode()  # most of the time goes into calling many small operations
    def pairs(
        self,
        candidates: Sentences,
        references: Sentences,
        reference_norms: Tensor | None = None,
        *,
        plain: bool = False,
    ) -> Tensor:
        """Return each candidate's score against each reference, [images, candidates, references].

        Tokens are [images, sentences, steps]. `reference_norms` saves computing `norms` again.
        `plain` is CIDEr without its D: no clipping, and no penalty for a difference in length.
        """
        tokens = _padded_tokens(candidates)
        counts, squared_idf = self._counts_and_squared_idf(tokens)
        if reference_norms is None:
            reference_norms = self.norms(references)
        candidate_norms = (counts * squared_idf).sum(-1).sqrt()
        norms = candidate_norms[..., None] * reference_norms[:, :, None]
        # From here: [orders, images, candidates, references, steps].
        reference_counts = _count_ngrams(tokens[:, :, None], _padded_tokens(references)[:, None])
        counts = counts[:, :, :, None]
        squared_idf = squared_idf[:, :, :, None]
        clipped = counts if plain else counts.minimum(reference_counts)
        # An n-gram stands at as many positions as its count, so the division counts it once.
        dots = (squared_idf / counts.clamp(min=1) * clipped * reference_counts).sum(-1)
        similarity = 10 * (dots / norms.masked_fill(norms == 0, 1)).mean(0)
        if plain:
            return similarity
        gap = (candidates.lengths[:, :, None] - references.lengths[:, None]).to(similarity.dtype)
        return similarity * (-gap.square() / (2 * SIGMA**2)).exp()

    def norms(self, sentences: Sentences) -> Tensor:
        """Return the norms of the tf-idf vectors, [orders, images, sentences].

        An n-gram that occurs c times adds c·idf² at each of its c positions.
        """
        counts, squared_idf = self._counts_and_squared_idf(_padded_tokens(sentences))
        return (counts * squared_idf).sum(-1).sqrt()

    def _ngram_keys(self, tokens: Tensor) -> Iterator[Tensor]:
        """Yield, for n from 1 to 4, an integer key for the n-gram that starts at each position.

        The key of an n-gram that runs past its sentence's end is meaningless.
        """
        keys = tokens
        yield keys
        for shift in range(1, ORDERS):
            keys = tokens.roll(-shift, -1).add_(keys, alpha=self.base)
            yield keys

    def _counts_and_squared_idf(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return for the n-gram at each position its count in its sentence, and its squared idf.

        Both are [orders, images, sentences, steps], and 0 where there is no n-gram.
        """
        counts = _count_ngrams(tokens, tokens)
        absent = counts == 0
        keys = torch.stack([*self._ngram_keys(tokens[..., :-1].long())])
        keys.masked_fill_(absent, _SENTINEL_KEY)
        index = torch.searchsorted(self.sorted_keys, keys.flatten(1))
        # An n-gram that the corpus lacks gets the highest idf, as if one image had it.
        unknown = self.sorted_keys.gather(1, index) != keys.flatten(1)
        idf = self.idf.gather(1, index).masked_fill_(unknown, self.log_num_images)
        return counts, idf.view_as(keys).square_().masked_fill_(absent, 0)


def _count_ngrams(tokens: Tensor, others: Tensor) -> Tensor:
    """Return how often the n-gram at each position of `tokens` occurs in `others`.

    Both come from `_padded_tokens`, and their leading dimensions broadcast to pairs of sentences.
    The result is [orders, ..., steps], without the last step, which is always padding.
    """
    others = others.clamp(min=_PAD + 1)  # so that padding matches no padding
    batch_shape = [max(sizes) for sizes in zip(tokens.shape[:-1], others.shape[:-1], strict=True)]
    # As [steps, pairs], so that every loop below runs over a long row.
    tokens = tokens.expand(*batch_shape, -1).flatten(0, -2).T.contiguous()
    others = others.expand(*batch_shape, -1).flatten(0, -2).T.contiguous()
    table = others[:, None] == tokens  # [other steps, steps, pairs]
    # Two n-grams are equal if n pairs of words are, along a diagonal of the table.
    diagonal_step = (len(tokens) + 1) * tokens.shape[1]  # one step along it, in the flat table
    equal = table.flatten()
    ngram_matches = equal.expand(ORDERS, -1).clone()
    for order in range(1, ORDERS):
        torch.bitwise_and(
            ngram_matches[order - 1, diagonal_step:],
            equal[:-diagonal_step],
            out=ngram_matches[order, :-diagonal_step],
        )
    # Bytes add up several times faster, but hold no more than 255.
    hits = ngram_matches.view(torch.uint8) if len(others) < 256 else ngram_matches.int()
    counts = hits.view(ORDERS, *table.shape).sum(1, dtype=hits.dtype)[:, :-1]
    return counts.mT.contiguous().view(ORDERS, *batch_shape, len(tokens) - 1)


def _padded_tokens(sentences: Sentences) -> Tensor:
    """Return the tokens with at least one `_PAD` after each sentence, which ends its n-grams."""
    tokens = torch.nn.functional.pad(sentences.tokens.int(), (0, 1))
    positions = torch.arange(tokens.shape[-1], device=tokens.device)
    return tokens.masked_fill_(positions >= sentences.lengths[..., None], _PAD)


def _flatten(corpus: Iterable[Iterable[Sequence[int]]]) -> tuple[Tensor, Tensor, Tensor]:
    """Return three values per token: its id, its distance to the sentence's end, and its image."""
    tokens, tokens_left, image_ids = array("q"), array("q"), array("q")
    for image, references in enumerate(corpus):
        for reference in references:
            tokens.extend(reference)
            tokens_left.extend(range(len(reference), 0, -1))
            image_ids.extend([image] * len(reference))
    return (
        torch.frombuffer(tokens, dtype=torch.int64),
        torch.frombuffer(tokens_left, dtype=torch.int64),
        torch.frombuffer(image_ids, dtype=torch.int64),
    )


def _document_frequencies(keys: Tensor, image_ids: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct keys, sorted, and in how many images each occurs.

    They end with the sentinel, so that no search runs past them.
    """
    keys, order = keys.sort(stable=True)
    image_ids = image_ids[order]
    first_in_image = torch.ones_like(keys, dtype=torch.bool)
    first_in_image[1:] = (keys[1:] != keys[:-1]) | (image_ids[1:] != image_ids[:-1])
    once_per_image = torch.cat([keys[first_in_image], keys.new_tensor([_SENTINEL_KEY])])
    distinct_keys, counts = once_per_image.unique_consecutive(return_counts=True)
    return distinct_keys, counts


def text_cider(references: Sequence[Sequence[str]], captions: Sequence[str]) -> float:
    """Return the corpus CIDEr-D of tokenized text, times 100, by pycocoevalcap's conventions."""
    word_ids: dict[str, int] = {}

    def encode(text: str) -> list[int]:
        return [word_ids.setdefault(word, len(word_ids)) for word in text.split()]

    reference_ids = [list(map(encode, group)) for group in references]
    caption_ids = [[encode(caption)] for caption in captions]
    scorer = CiderD(reference_ids, len(word_ids), torch.device("cpu"), torch.float64)
    scores = []
    for start in range(0, len(reference_ids), _IMAGES_AT_ONCE):
        chunk = slice(start, start + _IMAGES_AT_ONCE)
        candidates = Sentences.pad(caption_ids[chunk])
        scores.append(scorer(candidates, Sentences.pad(reference_ids[chunk])))
    return 100 * float(torch.cat(scores).mean())
