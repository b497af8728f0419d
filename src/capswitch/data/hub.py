"""Load from Hugging Face, by name or folder. A model's own code is never run."""

import shutil
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from transformers import ImageProcessingMixin, PreTrainedTokenizerBase
from transformers.utils import logging

from capswitch.core.errors import CapswitchError, some
from capswitch.data.hub_files import CONFIG, refuse_adapter, resolve_revision


class UnsuitableModelError(CapswitchError):
    """The model's files load, but it cannot do the work. Trying again would not help."""


class Hub:
    """One pretrained model. All its files come from one revision, which a folder does not have.

    `key` is the parameter that names the model, and `wanted` says what kind it should be.
    """

    def __init__(self, place: str, key: str, wanted: str, revision: str | None = None) -> None:
        refuse_adapter(place, key)
        self.place, self.key, self.wanted = place, key, wanted
        self.revision = revision or resolve_revision(place, key)

    def load(self, kind: Any, **options: Any) -> Any:
        """Return what `kind.from_pretrained` gives: a configuration, processor or tokenizer."""
        loaded = self._read(kind.from_pretrained, trust_remote_code=False, **options)
        # Without its files, transformers makes a tokenizer to which every word is unknown.
        if isinstance(loaded, PreTrainedTokenizerBase) and not _has_words(loaded):
            raise self._load_error("the files of its tokenizer are missing")
        return loaded

    def model(self, kind: Any, dtype: Any = torch.float32, **options: Any) -> Any:
        """Return the model, unless the checkpoint would leave some of its weights random."""
        model, report = self.load(kind, dtype=dtype, output_loading_info=True, **options)
        # Many checkpoints come without a pooler, and we use none.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise self.unusable(f"it has no weights for {some(missing)}")
        return model

    def preprocessing(self) -> dict[str, Any]:
        """Return the image processor's settings, without building the processor."""
        settings, _ = self._read(ImageProcessingMixin.get_image_processor_dict)
        return dict(settings)

    def unusable(self, cause: str) -> CapswitchError:
        """Return the error to raise for a model that loads, but is not of the wanted kind."""
        return UnsuitableModelError(
            self._message(f"Give the name or folder of {self.wanted}.", cause)
        )

    def _read(self, read: Callable[..., Any], **options: Any) -> Any:
        """Call one of transformers' loaders at our revision, and turn its errors into messages."""
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            return read(self.place, revision=self.revision or "main", **options)
        except MemoryError:
            raise
        except Exception as error:  # bad files and lost connections raise errors of every type
            raise self._load_error(_cause(error)) from None

    def _load_error(self, cause: str) -> CapswitchError:
        retry = "Run again if a download broke off" if self.revision else "Restore its files"
        remedy = f"{retry}, or give the name or folder of {self.wanted}."
        return CapswitchError(self._message(remedy, cause))

    def _message(self, remedy: str, cause: str) -> str:
        revision = f" at revision {self.revision[:8]}" if self.revision else ""
        return f"{self.key}: '{self.place}'{revision} could not be loaded. {remedy} Cause: {cause}"


def _has_words(tokenizer: Any) -> bool:
    """Return whether the tokenizer has more than its special tokens."""
    return len(tokenizer.get_vocab()) > len(tokenizer.get_added_vocab())


def _cause(error: Exception) -> str:
    """Return one line that tells the user why loading failed."""
    if isinstance(error, UnpicklingError):  # PyTorch's own text advises running the file's code
        return (
            "its .bin file is damaged or holds more than tensors, and capswitch never runs a "
            "checkpoint's code. It needs the weights as model.safetensors"
        )
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def save_model(model: Any, folder: Path) -> None:
    """Save a transformers model, with weights that are as readable as the user's other files."""
    model.save_pretrained(folder, max_shard_size="5GB")  # a shard passes through memory whole
    # safetensors writes through a temporary file, whose mode is 600 whatever the umask.
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / CONFIG, weights)
