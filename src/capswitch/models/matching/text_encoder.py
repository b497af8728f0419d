"""A pretrained text encoder, frozen. It is no part of any model's weights."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from capswitch.core.frozen import freeze
from capswitch.data.hub import Hub, save_model
from capswitch.data.subwords import Subwords

_BATCH_SIZE = 128
_MOST_TOKENS = 128


class TextEncoder:
    def __init__(self, place: str, key: str, revision: str | None = None) -> None:
        wanted = "a text encoder, such as sentence-transformers/all-MiniLM-L6-v2"
        hub = Hub(place, key, wanted, revision)
        self.model, self.tokenizer = hub.model(AutoModel).eval(), hub.load(AutoTokenizer)
        config = self.model.config
        if hasattr(config, "vision_config"):
            raise hub.unusable("it has been trained with images, as the judge has")
        if config.is_encoder_decoder or self.tokenizer.pad_token_id is None:
            raise hub.unusable(f"'{config.model_type}' is no encoder of BERT's kind")
        self.size: int = config.hidden_size
        freeze(self.model)

    def vocabulary(self) -> Subwords:
        padding = self.tokenizer.pad_token_id
        return Subwords(self.tokenizer, padding, padding, len(self.tokenizer))

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """The mean of each text's states. Texts of one length go together, so none is padded."""
        tokens = self.tokenizer(list(texts), truncation=True, max_length=_MOST_TOKENS)["input_ids"]
        vectors, model = torch.zeros(len(texts), self.size, device=device), self.model.to(device)
        shortest_first = sorted(range(len(texts)), key=lambda n: len(tokens[n]))
        for _, alike in groupby(shortest_first, key=lambda n: len(tokens[n])):
            for rows in torch.tensor(list(alike)).split(_BATCH_SIZE):
                ids = torch.tensor([tokens[n] for n in rows], device=device)
                vectors[rows] = model(input_ids=ids).last_hidden_state.mean(1)
        return vectors

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        self.tokenizer.save_pretrained(folder)
