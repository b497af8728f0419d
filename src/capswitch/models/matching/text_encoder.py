"""A pretrained text encoder, frozen. It is no part of any model's weights."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from capswitch.core.cpu_tuning.frozen import freeze
from capswitch.data.hub import Hub, save_model
from capswitch.data.subwords import Subwords

_BATCH_SIZE = 128
_MAX_TOKENS = 128


class TextEncoder:
    """Gives a vector for each text, by a model of BERT's kind."""

    def __init__(self, place: str, key: str, revision: str | None = None) -> None:
        """`place` is a folder or a name on the hub. Errors name the parameter `key`."""
        expected_kind = "a text encoder, such as sentence-transformers/all-MiniLM-L6-v2"
        hub = Hub(place, key, expected_kind, revision)
        self.model = hub.model(AutoModel).eval()
        self.tokenizer = hub.load(AutoTokenizer)
        config = self.model.config
        if hasattr(config, "vision_config"):
            raise hub.unusable("it has been trained with images, as the judge has")
        if config.is_encoder_decoder or self.tokenizer.pad_token_id is None:
            raise hub.unusable(f"'{config.model_type}' is no encoder of BERT's kind")
        self.size: int = config.hidden_size
        freeze(self.model)

    def vocabulary(self) -> Subwords:
        """Return the tokenizer's vocabulary, in which padding starts and ends a caption."""
        padding = self.tokenizer.pad_token_id
        return Subwords(self.tokenizer, padding, padding, len(self.tokenizer))

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """Return the mean of each text's last hidden states, [texts, size]."""
        tokens = self.tokenizer(list(texts), truncation=True, max_length=_MAX_TOKENS)["input_ids"]
        lengths = [len(text_tokens) for text_tokens in tokens]
        model = self.model.to(device)
        vectors = torch.zeros(len(texts), self.size, device=device)
        # Texts of one length go together, so none is padded.
        shortest_first = sorted(range(len(texts)), key=lambda row: lengths[row])
        for _, same_length in groupby(shortest_first, key=lambda row: lengths[row]):
            for rows in torch.tensor(list(same_length)).split(_BATCH_SIZE):
                input_ids = torch.tensor([tokens[row] for row in rows], device=device)
                vectors[rows] = model(input_ids=input_ids).last_hidden_state.mean(1)
        return vectors

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        self.tokenizer.save_pretrained(folder)
