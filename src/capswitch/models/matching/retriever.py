"""Models that say how well a caption fits an image: the retriever, and the listener built on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.products import product
from capswitch.data.batches import Batches, ForcedCaptions, Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.matching.cca_towers import (
    BagOfWordsTower,
    CcaImageTower,
    CcaTextTower,
    SentenceTower,
    fit_projections,
)
from capswitch.models.matching.gru_towers import GruTextTower, PooledImageTower
from capswitch.models.stored import StoredModel

if TYPE_CHECKING:
    from capswitch.models.matching.text_encoder import TextEncoder

_ENCODER_FOLDER = "text_encoder"  # beside the retriever's weights


def tokenize_captions(
    vocabulary: Vocabulary, captions: Sequence[Sequence[str]], device: torch.device
) -> ForcedCaptions:
    """Return each image's captions as a padded batch. A caption is words joined by spaces."""
    tokens = []
    for image_captions in captions:
        tokens.append([[*vocabulary.encode(text), vocabulary.end] for text in image_captions])
    return ForcedCaptions.of(Sentences.pad(tokens), vocabulary.start, device)


class MatchingModel(StoredModel, ABC):
    """A model that scores pairs of a caption and an image."""

    @abstractmethod
    def all_pairs(self, regions: Regions, captions: ForcedCaptions) -> Tensor:
        """Return each caption's score for each image: [width, the caption's image, image]."""

    def tokenize(self, captions: Sequence[Sequence[str]], device: torch.device) -> ForcedCaptions:
        """Return each image's captions as a padded batch of this model's tokens."""
        return tokenize_captions(self.vocabulary, captions, device)


class Towers(NamedTuple):
    """Two modules that embed images and captions in one space.

    A tower keeps its tensors in its layers, and no layer's name occurs in both towers.
    """

    image: nn.Module  # Regions -> [images, hidden], of unit length
    text: nn.Module  # ForcedCaptions -> [images, width, hidden], of unit length


class Retriever(MatchingModel):
    """An image tower and a text tower. A pair's score is the cosine of their embeddings.

    given        image tower       text tower
    neither      PooledImageTower  GruTextTower
    `text_size`  CcaImageTower     BagOfWordsTower
    `encoder`    CcaImageTower     SentenceTower
    """

    kind = "retriever"

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_size: int,
        hidden_size: int,
        dropout: float,
        text_size: int | None = None,
        encoder: "TextEncoder | None" = None,
    ) -> None:
        super().__init__(
            vocabulary, feature_size=feature_size, hidden_size=hidden_size, dropout=dropout
        )
        if encoder is not None:
            self.settings["text_size"] = encoder.size
            self.towers = Towers(
                CcaImageTower(feature_size, hidden_size, dropout),
                SentenceTower(vocabulary, encoder, hidden_size, dropout),
            )
        elif text_size is not None:
            self.settings["text_size"] = text_size
            self.towers = Towers(
                CcaImageTower(feature_size, hidden_size, dropout),
                BagOfWordsTower(vocabulary, text_size, hidden_size, dropout),
            )
        else:
            self.towers = Towers(
                PooledImageTower(feature_size, hidden_size, dropout),
                GruTextTower(len(vocabulary), hidden_size, dropout),
            )
        # The towers' layers are registered directly, as stored keys name no tower.
        for tower in self.towers:
            for name, layer in tower.named_children():
                self.add_module(name, layer)

    def embed_images(self, regions: Regions) -> Tensor:
        """Return embeddings of unit length, [images, hidden]."""
        embedded: Tensor = self.towers.image(regions)
        return embedded

    def embed_captions(self, captions: ForcedCaptions) -> Tensor:
        """Return embeddings of unit length, [images, width, hidden]."""
        embedded: Tensor = self.towers.text(captions)
        return embedded

    def all_pairs(self, regions: Regions, captions: ForcedCaptions) -> Tensor:
        images = self.embed_images(regions)
        return self.embed_captions(captions).transpose(0, 1) @ images.T

    def align(self, batches: Batches, label: str = "") -> None:
        """Set the linear maps of CCA towers from these pairs. `label` is the progress bar's."""
        image_tower, text_tower = self.towers
        assert isinstance(image_tower, CcaImageTower) and isinstance(text_tower, CcaTextTower)
        fit_projections(image_tower, text_tower, batches, label)

    def save(self, folder: Path, features: dict[str, Any]) -> None:
        super().save(folder, features)
        if isinstance(self.towers.text, SentenceTower):
            self.towers.text.encoder.save(folder / _ENCODER_FOLDER)

    @classmethod
    def untrained(cls, vocabulary: Vocabulary, folder: Path, settings: dict[str, Any]) -> Self:
        has_encoder = cls.kind == Retriever.kind and "text_size" in settings
        if not has_encoder:
            return cls(vocabulary, **settings)
        from capswitch.models.matching.text_encoder import TextEncoder  # imports transformers

        encoder = TextEncoder(str(folder / _ENCODER_FOLDER), str(folder))
        return cls(vocabulary, **settings, encoder=encoder)


class Listener(Retriever):
    """A retriever that keeps training images as negatives, and so can rate one image alone."""

    kind = "listener"
    rivals: Tensor  # [images, hidden]: the negatives, embedded once training has ended

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_size: int,
        hidden_size: int,
        dropout: float,
        temperature: float,
        rivals: int,
        text_size: int | None = None,
    ) -> None:
        super().__init__(vocabulary, feature_size, hidden_size, dropout, text_size)
        self.settings |= {"temperature": temperature, "rivals": rivals}
        self.register_buffer("rivals", torch.zeros(rivals, hidden_size))

    def init_words(self, encoder: "TextEncoder", device: torch.device) -> None:
        """Set each word's vector in a bag-of-words tower to the encoder's for that word alone."""
        assert isinstance(self.towers.text, BagOfWordsTower)
        self.towers.text.init_words(encoder, device)

    def fits(self, regions: Regions, captions: ForcedCaptions) -> Tensor:
        """Return the log-odds of each caption's image against all rivals, [images, width].

        A cosine alone would be as high for a caption that is true of many images.
        """
        queries = self.embed_captions(captions) / self.settings["temperature"]
        logits = (queries * self.embed_images(regions)[:, None]).sum(-1)
        fits: Tensor = logits - self.log_partition(queries)
        return fits

    def log_partition(self, queries: Tensor) -> Tensor:
        """Return the log-sum-exp of each query's logits for the rivals: [..., hidden] -> [...].

        A query is a caption's embedding, divided by the temperature.
        """
        return product(queries, self.rivals.T).logsumexp(-1)
