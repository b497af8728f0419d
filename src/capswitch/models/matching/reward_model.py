"""A text encoder with a head for grammar, and the embeddings of a study's images."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from capswitch.core.devices import send
from capswitch.core.registry import load_entry
from capswitch.data.batches import Split
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.matching.aligned import WordListener
from capswitch.models.matching.retriever import Retriever
from capswitch.models.stored import StoredModel

_PRETRAINED = "capswitch.models.matching.pretrained_text:PretrainedText"


class RewardModel(StoredModel):
    kind = "reward model"

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: str,
        options: dict[str, Any],
        temperature: float,
        shapes: dict[str, list[int]],
    ) -> None:
        """`shapes` are those of each split's image embeddings."""
        own = {"options": options, "temperature": temperature, "shapes": shapes}
        super().__init__(vocabulary, encoder=encoder, **own)
        self.temperature = temperature
        reader = ListenerText if encoder == "listener" else load_entry(_PRETRAINED)
        self.text = reader(vocabulary, **options)
        size = self.text.pooled_size
        self.head = nn.Sequential(
            nn.Linear(size, size, bias=False), nn.ReLU(), nn.Linear(size, 2, bias=False)
        )
        for split, shape in shapes.items():
            self.register_buffer(f"{split}_images", torch.zeros(shape))

    def forward(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Unit embeddings, and logits for corrupted and for grammatical."""
        pooled, embedded = self.text(texts, next(self.parameters()).device)
        return normalize(embedded.float(), dim=-1), self.head(pooled).float()

    def images(self, split: Split, places: Sequence[int]) -> Tensor:
        rows = send(torch.tensor(places), split.device)
        return self.get_buffer(f"{split.examples[0].split}_images")[rows]


class ListenerText(nn.Module):
    """The half of a listener that reads: our stand-in for CLIP's."""

    def __init__(self, vocabulary: Vocabulary, **sizes: Any) -> None:
        super().__init__()
        self.pooled_size = sizes["hidden_size"]
        if "text_size" in sizes:
            self.reader: Retriever = WordListener(vocabulary, **sizes, rivals=0)
            del self.reader.images, self.reader.rivals
        else:
            self.reader = Retriever(vocabulary, **sizes)
            del self.reader.region, self.reader.image

    def forward(self, texts: Sequence[str], device: torch.device) -> tuple[Tensor, Tensor]:
        embedded = self.reader.embed_captions(self.reader.read([[n] for n in texts], device))[:, 0]
        return embedded * self.pooled_size**0.5, embedded
