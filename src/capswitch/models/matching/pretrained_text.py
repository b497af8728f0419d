"""The text tower of a CLIP-like model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from capswitch.data.subwords import Subwords


class PretrainedText(nn.Module):
    """Built from the model's configuration, with random weights. `prefix` precedes each text."""

    def __init__(self, vocabulary: Subwords, config: dict[str, Any], prefix: str) -> None:
        super().__init__()
        model = AutoModel.from_config(AutoConfig.for_model(**config), trust_remote_code=False)
        self.text_model = model.text_model
        self.text_projection = getattr(model, "text_projection", nn.Identity())
        self.tokenizer = vocabulary.tokenizer
        self.prefix = prefix
        self.pooled_size = model.config.text_config.hidden_size
        self.max_tokens = model.config.text_config.max_position_embeddings
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        self.pads_to_max = config["model_type"].startswith("siglip")

    def forward(self, texts: Sequence[str], device: torch.device) -> tuple[Tensor, Tensor]:
        """Return each text's pooled state, and its projection into the images' space."""
        inputs = self.tokenizer(
            [self.prefix + text for text in texts],
            padding="max_length" if self.pads_to_max else "longest",
            truncation=True,
            max_length=self.max_tokens,
            return_attention_mask=not self.pads_to_max,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        pooled = self.text_model(**inputs.to(device)).pooler_output
        return pooled, self.text_projection(pooled)
