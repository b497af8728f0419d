"""`capswitch caption` and `capswitch.load`: captions from a model's folder alone."""

import math
import os
from pathlib import Path
from typing import Any

import torch

from capswitch.api.inputs import FeatureMaker, expanded
from capswitch.data.batches import Regions
from capswitch.decoding.beam import beam_search
from capswitch.devices import choose_device
from capswitch.errors import CapswitchError, some, suggest
from capswitch.files import read_document
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.switch.bundle import Manifest, classifier_file, dial

_BATCH_SIZE = 16
_DEVICES = ("auto", "cpu", "cuda", "mps")


def load(folder: str | os.PathLike[str], *, device: str = "auto") -> "Model":
    """Open a folder from a study's results/export, or from `capswitch import`."""
    return Model(Path(folder), device)


class Model:
    def __init__(self, folder: Path, device: str) -> None:
        if not (folder / "model.json").is_file():
            near = [*folder.glob("*/model.json"), *folder.glob("results/export/*/model.json")]
            hint = some(sorted(path.parent for path in near))
            raise CapswitchError(
                f"{folder} is no model's folder. Give {hint or 'one in results/export of a study'}"
                ", or make one with `capswitch import`."
            )
        if device.partition(":")[0] not in _DEVICES:
            raise CapswitchError(f"There is no device '{device}'. {suggest(device, _DEVICES)}")
        self._folder, self._device = folder, choose_device(device)
        self._captioner = Captioner.load(folder, self._device)
        self._manifest = Manifest.load(folder)
        origin = read_document(folder / "model.json", Captioner.kind)["features"]
        size, precision = self._captioner.settings["feature_size"], self._manifest.precision
        self._features = FeatureMaker(folder, origin, size, self._device, precision)

    @property
    def methods(self) -> list[str]:
        """Empty for a model with no switch, which gives the same caption at any detail."""
        return list(self._manifest.methods)

    @torch.no_grad()
    def caption(
        self,
        images: Any,
        detail: float | None = None,
        *,
        method: str | None = None,
        beam_size: int | None = None,
    ) -> list[str]:
        """A caption for each path, PIL image or array. One alone gives a list of one.

        `detail` 0 is the generic caption, and 1, the default, the discriminative one.
        """
        if detail is not None and not (math.isfinite(detail) and 0 <= detail <= 1):
            raise CapswitchError(f"detail is {detail}. Give a number from 0 to 1.")
        if beam_size is not None and beam_size < 1:
            raise CapswitchError(f"The beam size is {beam_size}. Give 1 or more.")
        if method is not None and method not in self.methods:
            hint = suggest(method, self.methods) if self.methods else "It has no switch."
            raise CapswitchError(f"{self._folder} has no method '{method}'. {hint}")
        classifier = self._classifier(method or self._manifest.default, detail)
        options = dict(self._manifest.decode)
        if beam_size:
            options["beam_size"] = beam_size
        items = list(expanded(images))
        captions: list[str] = []
        for first in range(0, len(items), _BATCH_SIZE):
            regions = Regions.pad(self._features(items[first : first + _BATCH_SIZE]), self._device)
            decoded = beam_search(self._captioner, regions, classifier=classifier, **options)
            captions += map(
                self._captioner.vocabulary.decode, decoded.sentences.tokens[:, 0].tolist()
            )
        if self._manifest.tokenizer == "characters":
            return [caption.replace(" ", "") for caption in captions]
        return captions

    def _classifier(self, method: str | None, detail: float | None) -> Classifier:
        generic = self._captioner.classifier
        if method is None:
            return generic
        path = classifier_file(self._folder, method)
        tuned = Classifier.load(path, self._device)
        if tuned.weight.shape != generic.weight.shape:
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.")
        return dial(generic, tuned, 1.0 if detail is None else float(detail))
