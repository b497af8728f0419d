"""A model's folder that is enough to caption with: the captioner, and its other classifiers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.models.classifier import Classifier
from capswitch.switch.selection import DISTILLED

MANIFEST = "switch.json"
BACKBONE = "backbone"  # a copy of the feature extractor, if the study had it as a folder
LISTENER = "listener"


@dataclass(frozen=True)
class Manifest:
    """Which methods a model's folder offers, and how to decode with them.

    A folder without a manifest holds a model with no switch, and these defaults apply.
    """

    methods: dict[str, dict[str, Any]] = field(default_factory=dict)  # each with its settings
    default: str | None = None  # the method to use if none is asked for
    decode: dict[str, Any] = field(default_factory=dict)  # the decoder's options
    decoder: str = "beam"
    tokenizer: str = "words"
    precision: str = "auto"
    no_stutter: bool = True  # for the dial's mixes, `reranked` and `distilled`

    def stops_stutters(self, method: str | None, detail: float | None) -> bool:
        """Return whether to keep these captions from stuttering. The papers' own never are."""
        if not (self.no_stutter and self.methods) or detail == 0:
            return False
        return method == DISTILLED or detail not in (None, 1)

    def save(self, folder: Path, classifiers: Mapping[str, Classifier]) -> None:
        """Write the manifest, and a file for each method's classifier."""
        for method, classifier in classifiers.items():
            classifier.save(classifier_file(folder, method))
        write_document(folder / MANIFEST, "switch", asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        """Return the folder's manifest, or the default one if it has none."""
        path = folder / MANIFEST
        if not path.exists():
            return cls()
        try:
            return cls(**read_document(path, "switch"))
        except TypeError as error:
            raise CapswitchError(f"{path} has been altered ({error}). Restore it.") from None


def classifier_file(folder: Path, method: str) -> Path:
    return folder / f"{method}.safetensors"


def dial(generic: Classifier, discriminative: Classifier, detail: float) -> Classifier:
    """Return the linear mix of two classifiers: `generic` at detail 0, `discriminative` at 1."""
    generic = generic.detached()  # or the result would keep both alive, for a gradient
    weight = generic.weight.lerp(discriminative.weight, detail)
    bias = generic.bias.lerp(discriminative.bias, detail)
    return Classifier(weight, bias)
