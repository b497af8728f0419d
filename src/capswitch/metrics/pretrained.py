"""The Hugging Face model that a metric uses."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModel

from capswitch.core.cpu_tuning.frozen import freeze
from capswitch.data.hub import Hub, UnsuitableModelError
from capswitch.metrics.evaluation import Evaluation, Unavailable


class Pretrained:
    """The model that the setting names, at the revision that `SETTING_revision` pins, if any.

    A model of the wrong kind leaves its metric empty. Files that fail to load are an error, so
    that a study tries them again.
    """

    def __init__(self, evaluation: Evaluation, setting: str) -> None:
        pinned = evaluation.settings.get(f"{setting}_revision")
        self.hub = Hub(evaluation.place(setting), setting, "another model", pinned)
        self.config = self.hub.load(AutoConfig)
        self.label: str = evaluation.settings[setting]  # for signatures, and the key of caches
        if self.hub.revision:
            self.label += f"@{self.hub.revision[:8]}"

    def load_model(self, device: torch.device) -> Any:
        """Return the model on the device, frozen and in eval mode."""
        try:
            model = self.hub.model(AutoModel, config=self.config)
        except UnsuitableModelError as error:
            raise Unavailable(str(error)) from None
        freeze(model.to(device))
        return model.eval()

    def unusable(self, cause: str) -> Unavailable:
        """Return the error to raise for a model of the wrong kind."""
        return Unavailable(f"'{self.hub.place}' cannot be used ({cause}). Correct {self.hub.key}.")
