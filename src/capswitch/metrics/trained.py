"""The models that a study trains, as the metrics call them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from capswitch.data.batches import Regions
from capswitch.data.features.store import FeatureStore
from capswitch.models.matching.matcher import Matcher
from capswitch.models.matching.retriever import Retriever

_BATCH_SIZE = 256


def _batches(items: Sequence[str]) -> Iterator[Sequence[str]]:
    return (items[start : start + _BATCH_SIZE] for start in range(0, len(items), _BATCH_SIZE))


@dataclass(frozen=True)
class TrainedRetriever:
    """A study's retriever as an `ImageTextModel`. It sees stored features, and no pixels."""

    model: Retriever
    store: FeatureStore
    device: torch.device

    @torch.no_grad()
    def embed_images(
        self, ids: Sequence[str], paths: Sequence[Path | None] = ()
    ) -> NDArray[np.float32]:
        vectors = []
        for batch in _batches(ids):
            regions = Regions.pad([self.store.read(image) for image in batch], self.device)
            vectors.append(self.model.embed_images(regions))
        return torch.cat(vectors).cpu().numpy()

    @torch.no_grad()
    def embed_captions(self, captions: Sequence[str]) -> NDArray[np.float32]:
        vectors = []
        for batch in _batches(captions):
            tokens = self.model.tokenize([[caption] for caption in batch], self.device)
            vectors.append(self.model.embed_captions(tokens)[:, 0])
        return torch.cat(vectors).cpu().numpy()


@dataclass(frozen=True)
class TrainedMatcher:
    """A study's matcher, as TIGEr calls it."""

    model: Matcher
    store: FeatureStore
    device: torch.device

    @torch.no_grad()
    def __call__(self, ids: Sequence[str], captions: Sequence[str]) -> list[NDArray[np.float64]]:
        """Return for each image and caption how well the caption grounds each region, [regions]."""
        groundings = []
        for images, texts in zip(_batches(ids), _batches(captions), strict=True):
            features = [self.store.read(image) for image in images]
            tokens = self.model.tokenize([[text] for text in texts], self.device)
            regions = Regions.pad(features, self.device)
            padded = self.model.ground(regions, tokens)[:, 0].cpu().double()
            for row, image_features in zip(padded, features, strict=True):
                groundings.append(row[: len(image_features)].numpy())
        return groundings
