"""Load from Hugging Face, by name or folder. A model's own code is never run."""

from dataclasses import dataclass
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from transformers.utils import logging

from capswitch.core.errors import CapswitchError, some


@dataclass(frozen=True)
class Hub:
    place: str
    key: str  # the parameter that names it
    wanted: str  # what it should be
    revision: str | None = None

    def load(self, kind: Any, **options: Any) -> Any:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        options |= {"revision": self.revision or "main", "trust_remote_code": False}
        try:
            return kind.from_pretrained(self.place, **options)
        except (OSError, ValueError, ImportError, SafetensorError, UnpicklingError) as error:
            raise self.unusable(str(error).strip().splitlines()[0]) from None

    def model(self, kind: Any, dtype: Any = torch.float32, **options: Any) -> Any:
        model, report = self.load(kind, dtype=dtype, output_loading_info=True, **options)
        # Many checkpoints come without a pooler, and we use none.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise self.unusable(f"it has no weights for {some(missing)}")
        return model

    def unusable(self, cause: str) -> CapswitchError:
        return CapswitchError(
            f"{self.key}: '{self.place}' could not be loaded. Give the name or folder of "
            f"{self.wanted}. Cause: {cause}"
        )
