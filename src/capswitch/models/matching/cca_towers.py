"""An image tower, and two text towers that build on a pretrained text encoder.

Each makes a vector of its input, and projects it. The projections start as the linear maps under
which captions and images correlate most (canonical correlation analysis, CCA). That takes no
training, and needs few images. Training then learns a small correction to each map.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from capswitch.core.cpu_tuning.layers import Linear
from capswitch.core.devices import to_device
from capswitch.core.progress import progress_bar
from capswitch.data.batches import Batches, ForcedCaptions, Regions
from capswitch.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    from capswitch.models.matching.text_encoder import TextEncoder

# These were chosen on Flickr8k's validation split.
_IMAGE_RIDGE = 0.5  # as a share of the mean variance
_TEXT_RIDGE = 0.3
_CORRECTION_SCALE = 0.05
_MEAN_WORD_NORM = 2.75  # sets how fast Adam turns a word's vector


class Projection(nn.Module):
    """A fixed linear map, which `fit_projections` sets, plus an MLP that starts at zero."""

    centre: Tensor  # [size]
    axes: Tensor  # [size, hidden]

    def __init__(self, size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("axes", torch.zeros(size, hidden_size))
        last_layer = Linear(2 * hidden_size, hidden_size, bias=False)
        nn.init.zeros_(last_layer.weight)
        self.correction = nn.Sequential(
            nn.LayerNorm(size),
            nn.Dropout(dropout),
            Linear(size, 2 * hidden_size),
            nn.GELU(),
            nn.Dropout(dropout),
            last_layer,
        )

    def forward(self, vectors: Tensor) -> Tensor:
        """Return embeddings of unit length: [..., size] -> [..., hidden]."""
        mapped = normalize((vectors - self.centre) @ self.axes, dim=-1)
        return normalize(mapped.float() + _CORRECTION_SCALE * self.correction(vectors), dim=-1)


class CcaImageTower(nn.Module):
    """Embeds an image by its first region, and the mean and the maximum of all."""

    def __init__(self, feature_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.images = Projection(3 * feature_size, hidden_size, dropout)

    def vectors(self, regions: Regions) -> Tensor:
        """Return what the projection reads, [images, 3 * features]."""
        features = regions.features
        first = features[:, 0]  # a backbone makes it of the whole picture
        maximum = features.masked_fill(~regions.mask[..., None], -torch.inf).amax(1)
        views = torch.stack([first, regions.mean(features), maximum], dim=1)
        return normalize(views, dim=-1).flatten(1)

    def forward(self, regions: Regions) -> Tensor:
        """Return embeddings of unit length, [images, hidden]."""
        embedded: Tensor = self.images(self.vectors(regions))
        return embedded


class CcaTextTower(nn.Module, ABC):
    """Embeds a caption by projecting the vector that a subclass makes of it."""

    def __init__(
        self, vocabulary: Vocabulary, text_size: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.captions = Projection(text_size, hidden_size, dropout)

    @abstractmethod
    def vectors(self, captions: ForcedCaptions) -> Tensor:
        """Return what the projection reads, [images, width, text_size], of unit length."""

    def forward(self, captions: ForcedCaptions) -> Tensor:
        """Return embeddings of unit length, [images, width, hidden]."""
        embedded: Tensor = self.captions(self.vectors(captions))
        return embedded


class SentenceTower(CcaTextTower):
    """A caption's vector is the frozen encoder's, which reads each distinct caption once."""

    def __init__(
        self, vocabulary: Vocabulary, encoder: "TextEncoder", hidden_size: int, dropout: float
    ) -> None:
        super().__init__(vocabulary, encoder.size, hidden_size, dropout)
        self.encoder = encoder
        self.cache: dict[tuple[int, ...], Tensor] = {}  # a caption's tokens -> its vector

    def vectors(self, captions: ForcedCaptions) -> Tensor:
        device = captions.inputs.device
        rows = captions.inputs.flatten(0, 1).tolist()
        lengths = captions.lengths.flatten().tolist()
        keys = [tuple(row[1:length]) for row, length in zip(rows, lengths, strict=True)]
        missing = [key for key in dict.fromkeys(keys) if key not in self.cache]
        if missing:
            encoded = self.encoder([self.vocabulary.spell(key) for key in missing], device)
            self.cache.update(zip(missing, normalize(encoded.float(), dim=-1).cpu(), strict=True))
        vectors = to_device(torch.stack([self.cache[key] for key in keys]), device)
        return vectors.view(*captions.lengths.shape, -1)


class BagOfWordsTower(CcaTextTower):
    """A caption's vector is the sum of its words' vectors, which are trained.

    So it needs no encoder once it is made, and embeds a wide beam's captions at little cost.
    """

    def __init__(
        self, vocabulary: Vocabulary, text_size: int, hidden_size: int, dropout: float
    ) -> None:
        super().__init__(vocabulary, text_size, hidden_size, dropout)
        self.words = nn.Embedding(len(vocabulary), text_size)

    @torch.no_grad()
    def init_words(self, encoder: "TextEncoder", device: torch.device) -> None:
        """Set each word's vector to the encoder's for that word alone."""
        vectors = encoder(["", *self.vocabulary.words], device)
        self.words.weight.copy_(_MEAN_WORD_NORM * vectors / vectors.norm(dim=1).mean())

    def vectors(self, captions: ForcedCaptions) -> Tensor:
        tokens = captions.inputs
        in_caption = torch.arange(tokens.shape[-1]) < captions.lengths[..., None]
        mask = to_device(in_caption, tokens.device) & (tokens != self.vocabulary.start)
        if self.vocabulary.unknown:
            mask &= tokens != self.vocabulary.unknown
        return normalize((self.words(tokens) * mask[..., None]).sum(-2), dim=-1)


@torch.no_grad()
def fit_projections(
    image_tower: CcaImageTower, text_tower: CcaTextTower, batches: Batches, label: str
) -> None:
    """Set both towers' linear maps by CCA, in one pass over the images and all their captions."""
    image_size, hidden_size = image_tower.images.axes.shape
    mean, covariance = _joint_moments(image_tower, text_tower, batches, label)
    image_axes, text_axes = canonical_axes(covariance, image_size, hidden_size)
    image_tower.images.centre.copy_(mean[:image_size].float())
    image_tower.images.axes.copy_(image_axes.float())
    text_tower.captions.centre.copy_(mean[image_size:].float())
    text_tower.captions.axes.copy_(text_axes.float())


def canonical_axes(covariance: Tensor, image_size: int, count: int) -> tuple[Tensor, Tensor]:
    """Return CCA's first `count` axes for images and for texts, each scaled by its correlation.

    `covariance` is that of an image's vector followed by its caption's. Spare axes are zero.
    """
    image_whitening = _whitening(covariance[:image_size, :image_size], _IMAGE_RIDGE)
    text_whitening = _whitening(covariance[image_size:, image_size:], _TEXT_RIDGE)
    cross = image_whitening.T @ covariance[:image_size, image_size:] @ text_whitening
    left, correlations, right = torch.linalg.svd(cross, full_matrices=False)
    image_axes = (image_whitening @ left * correlations)[:, :count]
    text_axes = (text_whitening @ right.T * correlations)[:, :count]
    spare = (0, count - image_axes.shape[1])
    return pad(image_axes, spare), pad(text_axes, spare)


def _whitening(covariance: Tensor, ridge: float) -> Tensor:
    """Return the matrix that maps vectors of this covariance, plus a ridge, to unit variance."""
    variances, directions = torch.linalg.eigh(covariance)
    whitening: Tensor = directions * (variances + ridge * variances.mean()).clamp(1e-9).rsqrt()
    return whitening


def _joint_moments(
    image_tower: CcaImageTower, text_tower: CcaTextTower, batches: Batches, label: str
) -> tuple[Tensor, Tensor]:
    """Return the mean and the covariance of an image's vector followed by its caption's."""
    split = batches.split
    image_size = len(image_tower.images.centre)
    joint_size = image_size + len(text_tower.captions.centre)
    sums = torch.zeros(joint_size).double()
    products = torch.zeros(joint_size, joint_size).double()
    with progress_bar(label, len(split), unit="image") as bar:
        for first in range(0, len(split), batches.batch_size):
            images = range(first, min(first + batches.batch_size, len(split)))
            every_caption = [range(len(split.examples[image].tokenized)) for image in images]
            captions = batches.captions(images, every_caption)
            texts = text_tower.vectors(captions)
            # Each image counts once, however many captions it has.
            mask = to_device(captions.lengths > 0, split.device)[..., None]
            weighted_texts = texts * (mask / mask.sum(1, keepdim=True))
            image_vectors = image_tower.vectors(split.regions(images))
            joint = torch.cat([image_vectors, weighted_texts.sum(1)], dim=1)
            batch_products = joint.T @ joint
            # The texts' block comes from single captions, and not from each image's mean.
            text_products = weighted_texts.flatten(0, 1).T @ texts.flatten(0, 1)
            batch_products[image_size:, image_size:] = text_products
            sums = sums + joint.sum(0).cpu()
            products = products + batch_products.cpu()
            bar.update(len(images))
    mean = sums / len(split)
    return mean, products / len(split) - mean.outer(mean)
