"""A Hugging Face model that was trained on natural language inference."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from capswitch.core.devices import mixed_precision
from capswitch.data.hub import Hub

_PAIRS_AT_ONCE = 160
_MAX_TOKENS = 128


class PretrainedNli:
    """Judges entailment with the model at `place`, which is a folder or a name on the Hub."""

    def __init__(
        self, place: str, device: torch.device, precision: str, revision: str | None = None
    ) -> None:
        expected_kind = "a model for natural language inference"
        hub = Hub(place, "comparisons.nli_model", expected_kind, revision)
        self.model = hub.model(AutoModelForSequenceClassification).to(device).eval()
        self.tokenizer = hub.load(AutoTokenizer)
        self.device = device
        self.precision = precision
        labels = {name.lower(): index for index, name in self.model.config.id2label.items()}
        if "entailment" not in labels:
            raise hub.unusable(f"its labels are {', '.join(labels)}, and none is entailment")
        self.entailment_index = labels["entailment"]

    @torch.no_grad()
    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the probability of entailment for each (premise, hypothesis)."""
        probabilities: list[float] = []
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            chunk = pairs[start : start + _PAIRS_AT_ONCE]
            inputs = self.tokenizer(
                [premise for premise, _ in chunk],
                [hypothesis for _, hypothesis in chunk],
                padding=True,
                truncation=True,
                max_length=_MAX_TOKENS,
                return_tensors="pt",
            )
            with mixed_precision(self.device, self.precision, cpu_too=True):
                logits = self.model(**inputs.to(self.device)).logits
            probabilities += logits.float().softmax(-1)[:, self.entailment_index].tolist()
        return probabilities
