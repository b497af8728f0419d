"""A model's folder that is enough to caption with: the captioner, and its other classifiers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.models.classifier import Classifier

MANIFEST = "switch.json"
BACKBONE = "backbone"  # a copy, where the study had it as a folder
LISTENER = "listener"


@dataclass(frozen=True)
class Manifest:
    """A folder without one holds a model with no switch, and these defaults apply."""

    methods: dict[str, dict[str, Any]] = field(default_factory=dict)  # each with its settings
    default: str | None = None
    decode: dict[str, Any] = field(default_factory=dict)  # the decoder's options
    decoder: str = "beam"
    tokenizer: str = "words"
    precision: str = "auto"

    def save(self, folder: Path, classifiers: Mapping[str, Classifier]) -> None:
        for method, classifier in classifiers.items():
            classifier.save(classifier_file(folder, method))
        write_document(folder / MANIFEST, "switch", asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        try:
            return cls(**read_document(path, "switch")) if path.exists() else cls()
        except TypeError as error:
            raise CapswitchError(f"{path} has been altered ({error}). Restore it.") from None


def classifier_file(folder: Path, method: str) -> Path:
    return folder / f"{method}.safetensors"


def dial(generic: Classifier, discriminative: Classifier, detail: float) -> Classifier:
    """Any mix of two classifiers is again one. At 0 and 1 it is exactly one of them."""
    weight, bias = (a.lerp(b, detail) for a, b in zip(generic, discriminative, strict=True))
    return Classifier(weight, bias)
