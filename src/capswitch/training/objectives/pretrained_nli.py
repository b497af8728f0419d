"""A Hugging Face model that was trained on natural language inference."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from capswitch.core.devices import mixed_precision
from capswitch.data.hub import Hub

_PAIRS_AT_ONCE = 160
_MOST_TOKENS = 128


class PretrainedNli:
    def __init__(
        self, place: str, device: torch.device, precision: str, revision: str | None = None
    ) -> None:
        wanted = "a model for natural language inference"
        hub = Hub(place, "comparisons.nli_model", wanted, revision)
        self.model = hub.model(AutoModelForSequenceClassification).to(device).eval()
        self.tokenizer, self.device, self.precision = hub.load(AutoTokenizer), device, precision
        labels = {name.lower(): number for number, name in self.model.config.id2label.items()}
        if "entailment" not in labels:
            raise hub.unusable(f"its labels are {', '.join(labels)}, and none is entailment")
        self.label = labels["entailment"]

    @torch.no_grad()
    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        found: list[float] = []
        for first in range(0, len(pairs), _PAIRS_AT_ONCE):
            texts = map(list, zip(*pairs[first : first + _PAIRS_AT_ONCE], strict=True))
            cut = {"truncation": True, "max_length": _MOST_TOKENS}
            inputs = self.tokenizer(*texts, padding=True, **cut, return_tensors="pt")
            with mixed_precision(self.device, self.precision, cpu_too=True):
                logits = self.model(**inputs.to(self.device)).logits
            found += logits.float().softmax(-1)[:, self.label].tolist()
        return found
