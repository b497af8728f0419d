"""The half of a CLIP-like model that reads."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from capswitch.data.subwords import Subwords


class PretrainedText(nn.Module):
    def __init__(self, vocabulary: Subwords, config: dict[str, Any], prefix: str) -> None:
        super().__init__()
        whole = AutoModel.from_config(AutoConfig.for_model(**config), trust_remote_code=False)
        self.text_model = whole.text_model
        self.text_projection = getattr(whole, "text_projection", nn.Identity())
        self.tokenizer, self.prefix = vocabulary.tokenizer, prefix
        self.pooled_size = whole.config.text_config.hidden_size
        self.most_tokens = whole.config.text_config.max_position_embeddings
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        self.pads_fully = config["model_type"].startswith("siglip")

    def forward(self, texts: Sequence[str], device: torch.device) -> tuple[Tensor, Tensor]:
        inputs = self.tokenizer(
            [self.prefix + text for text in texts],
            padding="max_length" if self.pads_fully else "longest",
            truncation=True,
            max_length=self.most_tokens,
            return_attention_mask=not self.pads_fully,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        pooled = self.text_model(**inputs.to(device)).pooler_output
        return pooled, self.text_projection(pooled)
