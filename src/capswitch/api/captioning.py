"""`capswitch caption` and `capswitch.load`: captions from a model's folder alone."""

import os
from collections.abc import Callable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import torch

from capswitch.api.inputs import FeatureMaker, expanded
from capswitch.data.batches import Regions
from capswitch.decoding import DECODERS
from capswitch.decoding.beam import beam_search
from capswitch.decoding.rerank import propose
from capswitch.devices import choose_device
from capswitch.errors import CapswitchError, some, suggest
from capswitch.files import read_document
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.listener import Listener
from capswitch.switch.bundle import LISTENER, Manifest, classifier_file, dial
from capswitch.switch.selection import RERANKED
from capswitch.tables import resolve

Writer = Callable[[Regions], list[str]]
_BATCH_SIZE = 16
_DEVICES = ("auto", "cpu", "cuda", "mps")


def load(folder: str | os.PathLike[str], *, device: str = "auto") -> "Model":
    """Open a folder from a study's results/export, or from `capswitch import`."""
    return Model(Path(folder), device)


class Model:
    def __init__(self, folder: Path, device: str) -> None:
        if not (folder / "model.json").is_file():
            places = ("results/export/*", "export/*", "*")
            near = next(filter(None, (list(folder.glob(f"{n}/model.json")) for n in places)), [])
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

        `detail` 0 is the generic caption, and 1, the default, the discriminative one. The method
        `reranked` has the detail that its study chose, unless one is given.
        """
        if detail is not None and not (isinstance(detail, Real) and 0 <= float(detail) <= 1):
            raise CapswitchError(f"detail is {detail!r}. Give a number from 0 to 1.")
        if beam_size is not None and not (isinstance(beam_size, Integral) and int(beam_size) > 0):
            raise CapswitchError(f"The beam size is {beam_size!r}. Give a whole number from 1 up.")
        if method is not None and method not in self.methods:
            hint = suggest(method, self.methods) if self.methods else "It has no switch."
            raise CapswitchError(f"{self._folder} has no method '{method}'. {hint}")
        width: dict[str, Any] = {"beam_size": beam_size} if beam_size else {}
        items = list(expanded(images))
        captions: list[str] = []
        if method == RERANKED:
            write = self._reranking(detail, width)
        else:
            write = self._plain(method or self._manifest.default, detail, width)
        for first in range(0, len(items), _BATCH_SIZE):
            features = self._features(items[first : first + _BATCH_SIZE])
            captions += write(Regions.pad(features, self._device))
        if self._manifest.tokenizer == "characters":
            return [caption.replace(" ", "") for caption in captions]
        return captions

    def _plain(self, method: str | None, detail: float | None, width: dict[str, Any]) -> Writer:
        model, classifier = self._captioner, self._classifier(method, detail)
        search, options = resolve(DECODERS, self._manifest.decoder), self._manifest.decode | width
        if width and search is not beam_search:
            search, options = beam_search, {"max_steps": options["max_steps"], **width}

        def write(regions: Regions) -> list[str]:
            decoded = search(model, regions, classifier=classifier, **options)
            return list(map(model.vocabulary.decode, decoded.sentences.tokens[:, 0].tolist()))

        return write

    def _reranking(self, detail: float | None, width: dict[str, Any]) -> Writer:
        settings = self._manifest.methods[RERANKED]
        detail = settings["detail"] if detail is None else detail
        model, classifier = self._captioner, self._classifier(settings["switch"], detail)
        listener = Listener.load(self._folder / LISTENER, self._device)
        options = settings["decode"] | width

        def write(regions: Regions) -> list[str]:
            return propose(model, listener, regions, classifier, **options).best(settings)

        return write

    def _classifier(self, method: str | None, detail: float | None) -> Classifier:
        generic = self._captioner.classifier
        if method is None:
            return generic
        path = classifier_file(self._folder, method)
        tuned = Classifier.load(path, self._device)
        if tuned.weight.shape != generic.weight.shape:
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.")
        return dial(generic, tuned, 1.0 if detail is None else float(detail))
