"""A text encoder with a head for grammar, and the embeddings of a study's images."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from capswitch.core.devices import to_device
from capswitch.data.batches import Split
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.matching.retriever import Retriever, tokenize_captions
from capswitch.models.stored import StoredModel


class RewardModel(StoredModel):
    """Rates a caption's grammar, and embeds it for comparison with stored image embeddings."""

    kind = "reward model"

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: str,
        options: dict[str, Any],
        temperature: float,
        shapes: dict[str, list[int]],
    ) -> None:
        """`encoder` is "listener" or "pretrained", and `options` are its arguments.

        `shapes` are those of each split's image embeddings.
        """
        super().__init__(
            vocabulary, encoder=encoder, options=options, temperature=temperature, shapes=shapes
        )
        self.temperature = temperature
        self.text = _text_encoder_class(encoder)(vocabulary, **options)
        size = self.text.pooled_size
        self.head = nn.Sequential(
            nn.Linear(size, size, bias=False), nn.ReLU(), nn.Linear(size, 2, bias=False)
        )
        for split, shape in shapes.items():
            self.register_buffer(f"{split}_images", torch.zeros(shape))

    def forward(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return unit embeddings, and the logits of corrupted and of grammatical, [texts, 2]."""
        pooled, embedded = self.text(texts, next(self.parameters()).device)
        return normalize(embedded.float(), dim=-1), self.head(pooled).float()

    def images(self, split: Split, indices: Sequence[int]) -> Tensor:
        """Return the stored embeddings of the split's images at these indices."""
        rows = to_device(torch.tensor(indices), split.device)
        return self.get_buffer(f"{split.examples[0].split}_images")[rows]


class ListenerText(nn.Module):
    """A listener's text tower, as a stand-in for CLIP's."""

    def __init__(self, vocabulary: Vocabulary, **sizes: Any) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.pooled_size = sizes["hidden_size"]
        # The unused image tower draws random numbers too, and so decides the head's first weights.
        self.reader = Retriever(vocabulary, **sizes).towers.text

    def forward(self, texts: Sequence[str], device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the head's inputs and the embeddings, each [texts, hidden]."""
        captions = tokenize_captions(self.vocabulary, [[text] for text in texts], device)
        embedded = self.reader(captions)[:, 0]
        return embedded * self.pooled_size**0.5, embedded


def _text_encoder_class(encoder: str) -> Any:
    if encoder == "listener":
        return ListenerText
    from capswitch.models.matching.pretrained_text import PretrainedText  # imports transformers

    return PretrainedText
