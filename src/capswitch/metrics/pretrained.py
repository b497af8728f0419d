"""Load the Hugging Face models that metrics use. Their own code is never run."""

from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel
from transformers.utils import logging

from capswitch.core.errors import some
from capswitch.core.frozen import freeze
from capswitch.metrics.evaluation import Evaluation, Unavailable


class Pretrained:
    """The model that the setting names."""

    def __init__(self, evaluation: Evaluation, setting: str) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.setting, self.place = setting, evaluation.place(setting)
        self.config = self.load(AutoConfig)
        revision = getattr(self.config, "_commit_hash", None)
        self.label = evaluation.settings[setting] + (f"@{revision[:8]}" if revision else "")

    def load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self.place, trust_remote_code=False, **options)
        except (OSError, ValueError, ImportError, SafetensorError) as error:
            raise self.unusable(str(error).strip().splitlines()[0]) from None

    def weights(self, device: torch.device) -> Any:
        model, report = self.load(
            AutoModel, config=self.config, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise self.unusable(f"it has no weights for {some(missing)}")
        freeze(model.to(device))
        return model.eval()

    def unusable(self, cause: str) -> Unavailable:
        return Unavailable(f"'{self.place}' cannot be used ({cause}). Correct {self.setting}.")
