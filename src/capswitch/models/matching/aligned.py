"""A retriever and a listener on a pretrained text encoder.

Both start from the linear maps under which captions and images correlate most (CCA). That takes
no training, and needs few images. Training then learns a small correction to each map.
"""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from capswitch.core.devices import send
from capswitch.core.progress import progress_bar
from capswitch.data.batches import Batches, Forced, Regions
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.matching.retriever import Listener, Retriever
from capswitch.models.stepwise import Linear
from capswitch.models.stored import StoredModel

if TYPE_CHECKING:
    from capswitch.models.matching.text_encoder import TextEncoder

ENCODER = "text_encoder"  # a folder beside the retriever's weights
# These three were chosen on Flickr8k's validation split.
_RIDGES = (0.5, 0.3)  # for images and for captions, as shares of the mean variance
_CORRECTION = 0.05
_WORD_LENGTH = 2.75  # of the mean word's vector, which sets how fast Adam turns it


class Projection(nn.Module):
    centre: Tensor
    axes: Tensor

    def __init__(self, size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("axes", torch.zeros(size, hidden_size))
        last = Linear(2 * hidden_size, hidden_size, bias=False)
        nn.init.zeros_(last.weight)
        first = (nn.LayerNorm(size), nn.Dropout(dropout), Linear(size, 2 * hidden_size))
        self.correction = nn.Sequential(*first, nn.GELU(), nn.Dropout(dropout), last)

    def forward(self, vectors: Tensor) -> Tensor:
        linear = normalize((vectors - self.centre) @ self.axes, dim=-1)
        return normalize(linear.float() + _CORRECTION * self.correction(vectors), dim=-1)


def canonical_axes(covariance: Tensor, split: int, count: int) -> list[Tensor]:
    """For the values before `split` and for the rest: axes, each scaled by its correlation."""
    whitening = []
    for part, ridge in zip((slice(split), slice(split, None)), _RIDGES, strict=True):
        variances, directions = torch.linalg.eigh(covariance[part, part])
        whitening.append(directions * (variances + ridge * variances.mean()).clamp(1e-9).rsqrt())
    shared = whitening[0].T @ covariance[:split, split:] @ whitening[1]
    left, correlations, right = torch.linalg.svd(shared, full_matrices=False)
    pairs = zip(whitening, (left, right.T), strict=True)
    axes = ((white @ turn * correlations)[:, :count] for white, turn in pairs)
    return [nn.functional.pad(each, (0, count - each.shape[1])) for each in axes]


class Aligned(Retriever):
    def __init__(self, vocabulary: Vocabulary, **settings: Any) -> None:
        StoredModel.__init__(self, vocabulary, **settings)
        sizes = settings["hidden_size"], settings["dropout"]
        self.images = Projection(3 * settings["feature_size"], *sizes)
        self.captions = Projection(settings["text_size"], *sizes)

    @abstractmethod
    def text_vectors(self, captions: Forced) -> Tensor:
        """[images, width, text_size], of unit length."""

    def image_vectors(self, regions: Regions) -> Tensor:
        """The first region, which a backbone makes of the whole, their mean and their maximum."""
        features = regions.features
        strongest = features.masked_fill(~regions.mask[..., None], -torch.inf).amax(1)
        views = torch.stack([features[:, 0], regions.mean(features), strongest], dim=1)
        return normalize(views, dim=-1).flatten(1)

    def embed_images(self, regions: Regions) -> Tensor:
        embedded: Tensor = self.images(self.image_vectors(regions))
        return embedded

    def embed_captions(self, captions: Forced) -> Tensor:
        embedded: Tensor = self.captions(self.text_vectors(captions))
        return embedded

    @torch.no_grad()
    def align(self, batches: Batches, label: str = "") -> None:
        """Set the linear maps, from one pass over all pairs of an image and a caption."""
        split, size = batches.split, len(self.images.centre)
        width = size + len(self.captions.centre)
        sums, products = torch.zeros(width).double(), torch.zeros(width, width).double()
        with progress_bar(label, len(split), unit="image") as bar:
            for first in range(0, len(split), batches.batch_size):
                images = range(first, min(first + batches.batch_size, len(split)))
                picks = [range(len(split.examples[n].tokenized)) for n in images]
                captions, seen = batches.captions(images, picks), split.regions(images)
                said = self.text_vectors(captions)
                # Each image counts once, however many captions it has.
                real = send(captions.lengths > 0, split.device)[..., None]
                shares = real / real.sum(1, keepdim=True)
                rows = torch.cat([self.image_vectors(seen), (said * shares).sum(1)], dim=1)
                own = rows.T @ rows
                own[size:, size:] = (said * shares).flatten(0, 1).T @ said.flatten(0, 1)
                sums, products = sums + rows.sum(0).cpu(), products + own.cpu()
                bar.update(len(images))
        means = sums / len(split)
        covariance = products / len(split) - means.outer(means)
        axes = canonical_axes(covariance, size, self.settings["hidden_size"])
        parts = zip((self.images, self.captions), means.tensor_split([size]), axes, strict=True)
        for projection, centre, own in parts:
            projection.centre.copy_(centre.float())
            projection.axes.copy_(own.float())


class SentenceRetriever(Aligned):
    """The encoder reads each caption whole, and once."""

    def __init__(self, vocabulary: Vocabulary, encoder: "TextEncoder", **settings: Any) -> None:
        super().__init__(vocabulary, **settings)
        self.encoder = encoder
        self.known: dict[tuple[int, ...], Tensor] = {}

    def text_vectors(self, captions: Forced) -> Tensor:
        rows, lengths = captions.inputs.flatten(0, 1).tolist(), captions.lengths.flatten().tolist()
        keys = [tuple(row[1:length]) for row, length in zip(rows, lengths, strict=True)]
        if new := list(dict.fromkeys(key for key in keys if key not in self.known)):
            vectors = self.encoder([*map(self.vocabulary.spell, new)], captions.inputs.device)
            self.known |= zip(new, normalize(vectors.float(), dim=-1).cpu(), strict=True)
        found = send(torch.stack([self.known[key] for key in keys]), captions.inputs.device)
        return found.view(*captions.lengths.shape, -1)

    def save(self, folder: Path, features: dict[str, Any]) -> None:
        super().save(folder, features)
        self.encoder.save(folder / ENCODER)


class WordListener(Aligned, Listener):
    """A caption is the sum of its words' vectors, which start as the encoder's for each word alone.

    So it needs no encoder once it is made, and hears a wide beam's captions at little cost.
    """

    def __init__(self, vocabulary: Vocabulary, **settings: Any) -> None:
        super().__init__(vocabulary, **settings)
        self.words = nn.Embedding(len(vocabulary), settings["text_size"])
        self.register_buffer("rivals", torch.zeros(settings["rivals"], settings["hidden_size"]))

    @torch.no_grad()
    def learn_words(self, encoder: "TextEncoder", device: torch.device) -> None:
        vectors = encoder(["", *self.vocabulary.words], device)
        self.words.weight.copy_(_WORD_LENGTH * vectors / vectors.norm(dim=1).mean())

    def text_vectors(self, captions: Forced) -> Tensor:
        tokens, words = captions.inputs, self.vocabulary
        real = torch.arange(tokens.shape[-1]) < captions.lengths[..., None]
        heard = send(real, tokens.device) & (tokens != words.start)
        heard &= tokens != (words.unknown or words.start)
        return normalize((self.words(tokens) * heard[..., None]).sum(-2), dim=-1)


def build(kind: str, vocabulary: Vocabulary, folder: Path, settings: dict[str, Any]) -> Aligned:
    """For the weights in that folder."""
    if kind == Listener.kind:
        return WordListener(vocabulary, **settings)
    from capswitch.models.matching.text_encoder import TextEncoder  # brings transformers

    encoder = TextEncoder(str(folder / ENCODER), str(folder))
    return SentenceRetriever(vocabulary, encoder, **settings)
