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


def _parts(items: Sequence[str]) -> Iterator[Sequence[str]]:
    return (items[first : first + _BATCH_SIZE] for first in range(0, len(items), _BATCH_SIZE))


@dataclass(frozen=True)
class TrainedRetriever:
    model: Retriever
    store: FeatureStore
    device: torch.device

    @torch.no_grad()
    def embed_images(
        self, ids: Sequence[str], paths: Sequence[Path | None] = ()
    ) -> NDArray[np.float32]:
        batches = (Regions.pad(list(map(self.store.read, n)), self.device) for n in _parts(ids))
        return torch.cat([self.model.embed_images(each) for each in batches]).cpu().numpy()

    @torch.no_grad()
    def embed_captions(self, captions: Sequence[str]) -> NDArray[np.float32]:
        read = (self.model.read([[c] for c in part], self.device) for part in _parts(captions))
        return torch.cat([self.model.embed_captions(each)[:, 0] for each in read]).cpu().numpy()


@dataclass(frozen=True)
class TrainedMatcher:
    model: Matcher
    store: FeatureStore
    device: torch.device

    @torch.no_grad()
    def __call__(self, ids: Sequence[str], captions: Sequence[str]) -> list[NDArray[np.float64]]:
        grounded = []
        for images, texts in zip(_parts(ids), _parts(captions), strict=True):
            features = [self.store.read(image) for image in images]
            read = self.model.read([[text] for text in texts], self.device)
            rows = self.model.ground(Regions.pad(features, self.device), read)[:, 0].cpu().double()
            grounded += [row[: len(n)].numpy() for row, n in zip(rows, features, strict=True)]
        return grounded
