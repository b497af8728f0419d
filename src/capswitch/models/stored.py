"""A model on disk: safetensors weights, with its vocabulary and its settings beside them."""

from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.vocabulary import Vocabulary


class StoredModel(nn.Module):
    """A model that is saved as a folder, and built again as `cls(vocabulary, **settings)`."""

    kind: ClassVar[str]  # written into its files, and checked on loading

    def __init__(self, vocabulary: Vocabulary, **settings: Any) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.settings = settings

    def save(self, folder: Path, features: dict[str, Any]) -> None:
        """Write the model's folder. `features` describes the backbone that it was trained on."""
        write_tensors(folder / "weights.safetensors", self.kind, self.state_dict())
        self.vocabulary.save(folder / "vocabulary.json")
        description = {"settings": self.settings, "features": features}
        write_document(folder / "model.json", self.kind, description)

    @classmethod
    def untrained(cls, vocabulary: Vocabulary, folder: Path, settings: dict[str, Any]) -> Self:
        """Return a model with random weights, which the folder's weights fit."""
        return cls(vocabulary, **settings)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        """Return the folder's model on that device, in evaluation mode."""
        settings = read_document(folder / "model.json", cls.kind)["settings"]
        model = cls.untrained(Vocabulary.load(folder / "vocabulary.json"), folder, settings)
        weights, _ = read_tensors(folder / "weights.safetensors", cls.kind)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise CapswitchError(
                f"The weights in {folder} do not fit the model.json and vocabulary.json beside "
                f"them. Restore the folder whole. {error}"
            ) from None
        return model.to(device).eval()
