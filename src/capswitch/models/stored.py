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
    """Subclasses take the vocabulary and then `settings` as their keyword arguments."""

    kind: ClassVar[str]

    def __init__(self, vocabulary: Vocabulary, **settings: Any) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.settings = settings

    def save(self, folder: Path, features: dict[str, Any]) -> None:
        """`features` describes the backbone whose features the model was trained on."""
        write_tensors(folder / "weights.safetensors", self.kind, self.state_dict())
        self.vocabulary.save(folder / "vocabulary.json")
        described = {"settings": self.settings, "features": features}
        write_document(folder / "model.json", self.kind, described)

    @classmethod
    def untrained(cls, vocabulary: Vocabulary, folder: Path, settings: dict[str, Any]) -> Self:
        """The model that the folder's weights fit."""
        return cls(vocabulary, **settings)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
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
