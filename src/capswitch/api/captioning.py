"""`capswitch caption` and `capswitch.load`: captions from a model's folder alone."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import torch

from capswitch.api.input_files import expanded
from capswitch.api.inputs import FeatureMaker, chat_tokens
from capswitch.config.history import former_defaults
from capswitch.core.devices import choose_device
from capswitch.core.errors import CapswitchError, some, suggest
from capswitch.core.files import read_document
from capswitch.core.plugins import load_plugins
from capswitch.core.registry import DECODERS
from capswitch.core.tensor_files import read_tensors
from capswitch.data.batches import Regions
from capswitch.data.hub_files import refuse_adapter
from capswitch.decoding.beam import beam_search
from capswitch.decoding.diverse_beam import distinct_captions
from capswitch.decoding.rerank import propose
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener
from capswitch.switch.bundle import LISTENER, Manifest, classifier_file, dial
from capswitch.switch.selection import DISTILLED, RERANKED
from capswitch.training.seeding import seed_step

Writer = Callable[[Sequence[Any]], list[list[str]]]  # from pictures
_BATCH_SIZE = 16
_LARGEST_SET = 100
_COLDEST = 0.01
_DEVICES = ("auto", "cpu", "cuda", "mps")


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "auto",
    plugins: Iterable[str | Path] = (),
    prompt: str | None = None,
) -> "Model":
    """Open a folder from a study's results/export, or from `capswitch import`.

    A folder never runs code by itself. If it has a plug-in's architecture or decoder, name that
    file in `plugins`. A chat model has its study's prompt, unless one is given.
    """
    load_plugins([plugins] if isinstance(plugins, str | Path) else plugins)
    return Model(Path(folder), device, prompt)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


class Model:
    def __init__(self, folder: Path, device: str, prompt: str | None = None) -> None:
        if not (folder / "model.json").is_file():
            refuse_adapter(folder, "The model")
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
        if prompt is not None:
            self._captioner = self._captioner.asked(prompt)
        self._manifest = Manifest.load(folder)
        origin = read_document(folder / "model.json", Captioner.kind)["features"]
        size, precision = self._captioner.settings["feature_size"], self._manifest.precision
        needs_boxes = self._captioner.body.needs_boxes
        self._features: Callable[[Sequence[Any]], Regions] = (
            partial(chat_tokens, self._captioner.chat)
            if self._captioner.is_chat
            else FeatureMaker(folder, origin, size, self._device, precision, needs_boxes)
        )

    @property
    def methods(self) -> list[str]:
        """Empty for a model with no switch, which gives the same caption at any detail."""
        return list(self._manifest.methods)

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
        self._check(detail, method)
        if beam_size is not None and not _is_count(beam_size):
            raise CapswitchError(f"The beam size is {beam_size!r}. Give a whole number from 1 up.")
        width: dict[str, Any] = {"beam_size": beam_size} if beam_size else {}
        if method == RERANKED:
            write = self._reranking(detail, width, 1)
        else:
            write = self._plain(*self._system(method, detail), width)
        return [group[0] for group in self._write(images, write, _BATCH_SIZE)]

    def caption_sets(
        self,
        images: Any,
        count: int = 5,
        detail: float | None = None,
        *,
        method: str | None = None,
        temperature: float | None = None,
        seed: int = 0,
    ) -> list[list[str]]:
        """`count` different captions for each image, or fewer if the model has no more.

        They come from diverse beam search, or are sampled if a temperature is given. For
        `reranked` they are its best candidates.
        """
        self._check(detail, method)
        if not _is_count(count) or count > _LARGEST_SET:
            raise CapswitchError(f"The count is {count!r}. Give one from 1 to {_LARGEST_SET}.")
        if temperature is not None and not (
            isinstance(temperature, Real) and _COLDEST <= float(temperature) < math.inf
        ):
            raise CapswitchError(f"The temperature is {temperature!r}. Give {_COLDEST} or more.")
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise CapswitchError(f"The seed is {seed!r}. Give a whole number from 0 up.")
        if method == RERANKED:
            if temperature is not None:
                raise CapswitchError("reranked does not sample. Leave the temperature out.")
            beam_size = self._manifest.methods[RERANKED]["decode"]["beam_size"]
            write = self._reranking(detail, {"beam_size": max(beam_size, count)}, count)
        else:
            model, classifier = self._system(method, detail)
            options: dict[str, Any] = {"classifier": classifier}
            options |= {k: v for k, v in self._manifest.decode.items() if k == "max_steps"}

            def write(items: Sequence[Any]) -> list[list[str]]:
                regions = self._features(items)
                return distinct_captions(model, regions, count, temperature, **options)

        # The caller's own random numbers go on as if nothing had been drawn.
        others = [] if self._device.type == "cpu" else None
        with torch.random.fork_rng(others, device_type=self._device.type):
            seed_step(self._device, int(seed), 0)
            return self._write(images, write, max(1, _BATCH_SIZE // count))

    def _check(self, detail: float | None, method: str | None) -> None:
        if detail is not None and not (isinstance(detail, Real) and 0 <= float(detail) <= 1):
            raise CapswitchError(f"detail is {detail!r}. Give a number from 0 to 1.")
        if method is not None and method not in self.methods:
            hint = suggest(method, self.methods) if self.methods else "It has no switch."
            raise CapswitchError(f"{self._folder} has no method '{method}'. {hint}")

    @torch.no_grad()
    def _write(self, images: Any, write: Writer, batch_size: int) -> list[list[str]]:
        items = list(expanded(images))
        parts = (items[first : first + batch_size] for first in range(0, len(items), batch_size))
        sets = [group for part in parts for group in write(part)]
        if self._manifest.tokenizer == "characters":
            return [[caption.replace(" ", "") for caption in group] for group in sets]
        return sets

    def _plain(self, model: Captioner, classifier: Classifier, width: dict[str, Any]) -> Writer:
        search, options = DECODERS.load(self._manifest.decoder), self._manifest.decode | width
        if width and search is not beam_search:
            search, options = beam_search, {"max_steps": options["max_steps"], **width}

        def write(items: Sequence[Any]) -> list[list[str]]:
            decoded = search(model, self._features(items), classifier=classifier, **options)
            return [[model.vocabulary.spell(n)] for n in decoded.sentences.tokens[:, 0].tolist()]

        return write

    def _reranking(self, detail: float | None, width: dict[str, Any], count: int) -> Writer:
        settings = self._manifest.methods[RERANKED]
        detail = settings["detail"] if detail is None else detail
        model, classifier = self._captioner, self._classifier(settings["switch"], detail)
        listener = Listener.load(self._folder / LISTENER, self._device)
        absent = {"prefer_ended": former_defaults()["rerank.prefer_ended"]}
        options = absent | settings["decode"] | width

        origin = read_document(self._folder / LISTENER / "model.json", Listener.kind)["features"]
        size, precision = listener.settings["feature_size"], self._manifest.precision
        listener_features = FeatureMaker(self._folder, origin, size, self._device, precision, False)

        def write(items: Sequence[Any]) -> list[list[str]]:
            regions = self._features(items)
            listener_regions = listener_features(items) if model.is_chat else None
            candidates = propose(model, listener, regions, classifier, listener_regions, **options)
            ranked = candidates.best(settings, count)
            return [list(dict.fromkeys(filter(None, group))) or [""] for group in ranked]

        return write

    def _system(self, method: str | None, detail: float | None) -> tuple[Captioner, Classifier]:
        """`distilled` has a body of its own, which the dial turns too."""
        if method != DISTILLED:
            return self._captioner, self._classifier(method, detail)
        path = classifier_file(self._folder, DISTILLED)
        weights, _ = read_tensors(path, Captioner.kind)
        try:
            model = self._captioner.towards(weights, 1.0 if detail is None else float(detail))
        except (KeyError, RuntimeError):
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.") from None
        return model, model.classifier

    def _classifier(self, method: str | None, detail: float | None) -> Classifier:
        generic, method = self._captioner.classifier, method or self._manifest.default
        if method is None:
            return generic
        path = classifier_file(self._folder, method)
        tuned = Classifier.load(path, self._device)
        if tuned.weight.shape != generic.weight.shape:
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.")
        return dial(generic, tuned, 1.0 if detail is None else float(detail))
