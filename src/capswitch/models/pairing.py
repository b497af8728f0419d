"""Models that say how well a caption fits an image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from capswitch.data.batches import Forced, Regions, Sentences
from capswitch.models.stored import StoredModel


class Pairing(StoredModel, ABC):
    @abstractmethod
    def all_pairs(self, regions: Regions, captions: Forced) -> Tensor:
        """Each caption against each image: [width, the caption's image, image]."""

    def read(self, captions: Sequence[Sequence[str]], device: torch.device) -> Forced:
        """Each image's captions, as words joined by spaces."""
        words = self.vocabulary
        encoded = [[[*words.encode(each), words.end] for each in group] for group in captions]
        return Forced.of(Sentences.pad(encoded), words.start, device)
