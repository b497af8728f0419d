"""Says how surely a caption picks out its image from among the training images."""

import torch
from torch import Tensor

from capswitch.data.batches import Forced, Regions
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.retriever import Retriever


class Listener(Retriever):
    kind = "listener"
    rivals: Tensor  # [images, hidden]: training images, embedded once training has ended

    def __init__(
        self,
        vocabulary: Vocabulary,
        feature_size: int,
        hidden_size: int,
        dropout: float,
        temperature: float,
        rivals: int,
    ) -> None:
        super().__init__(vocabulary, feature_size, hidden_size, dropout)
        self.settings |= {"temperature": temperature, "rivals": rivals}
        self.register_buffer("rivals", torch.zeros(rivals, hidden_size))

    def fits(self, regions: Regions, captions: Forced) -> Tensor:
        """The log-odds of each caption's own image against all rivals: [images, width].

        A cosine alone would be as high for a caption that is true of many images.
        """
        said = self.embed_captions(captions) / self.settings["temperature"]
        own = (said * self.embed_images(regions)[:, None]).sum(-1)
        fits: Tensor = own - (said @ self.rivals.T).logsumexp(-1)
        return fits
