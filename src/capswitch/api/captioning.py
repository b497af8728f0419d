"""`capswitch caption` and `capswitch.load`: captions from a model's folder alone."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast

import torch

from capswitch.api.input_files import expand_inputs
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

# Takes a batch of paths, pictures or arrays, and returns a list of captions for each.
CaptionBatch = Callable[[Sequence[Any]], list[list[str]]]
_BATCH_SIZE = 16
_CANDIDATES_FOR_CAPTION = 3  # the most that a search for a set carries
_USUAL_STEPS = 20
_MAX_SET_SIZE = 100
_MIN_TEMPERATURE = 0.01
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


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _check_model_folder(folder: Path) -> None:
    """Raise unless the folder holds a model. The message names any that lie below it."""
    if (folder / "model.json").is_file():
        return
    refuse_adapter(folder, "The model")
    hint = "one in results/export of a study"
    for pattern in ("results/export/*", "export/*", "*"):
        if models := sorted(path.parent for path in folder.glob(f"{pattern}/model.json")):
            hint = some(models)
            break
    raise CapswitchError(
        f"{folder} is no model's folder. Give {hint}, or make one with `capswitch import`."
    )


def _check_set_options(count: int, temperature: float | None, seed: int) -> None:
    if not _is_positive_integer(count) or count > _MAX_SET_SIZE:
        raise CapswitchError(f"The count is {count!r}. Give one from 1 to {_MAX_SET_SIZE}.")
    if temperature is not None and not (
        isinstance(temperature, Real) and _MIN_TEMPERATURE <= float(temperature) < math.inf
    ):
        raise CapswitchError(
            f"The temperature is {temperature!r}. Give {_MIN_TEMPERATURE} or more."
        )
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise CapswitchError(f"The seed is {seed!r}. Give a whole number from 0 up.")


class Model:
    """An exported or imported captioner with its switches, as `capswitch.load` returns it."""

    def __init__(self, folder: Path, device: str, prompt: str | None = None) -> None:
        _check_model_folder(folder)
        if device.partition(":")[0] not in _DEVICES:
            raise CapswitchError(f"There is no device '{device}'. {suggest(device, _DEVICES)}")
        self._folder = folder
        self._device = choose_device(device)
        self._captioner = Captioner.load(folder, self._device)
        if prompt is not None:
            self._captioner = self._captioner.with_prompt(prompt)
        self._manifest = Manifest.load(folder)
        origin = read_document(folder / "model.json", Captioner.kind)["features"]
        self._features: Callable[[Sequence[Any]], Regions]
        if self._captioner.is_chat:
            self._features = partial(chat_tokens, self._captioner.chat)
        else:
            size = self._captioner.settings["feature_size"]
            self._features = self._feature_maker(origin, size, self._captioner.body.needs_boxes)

    @property
    def methods(self) -> list[str]:
        """The names that `method` takes. With none, every detail gives the same caption."""
        return list(self._manifest.methods)

    def caption(
        self,
        images: Any,
        detail: float | None = None,
        *,
        method: str | None = None,
        beam_size: int | None = None,
    ) -> list[str]:
        """Return a caption for each path, PIL image or array. One alone gives a list of one.

        `detail` 0 is the generic caption, and 1, the default, the discriminative one. The method
        `reranked` has the detail that its study chose, unless one is given.
        """
        self._check(detail, method)
        if beam_size is not None and not _is_positive_integer(beam_size):
            raise CapswitchError(f"The beam size is {beam_size!r}. Give a whole number from 1 up.")
        if method == RERANKED:
            caption_batch = self._reranker(detail, beam_size, count=1)
        else:
            caption_batch = self._decoder(method, detail, beam_size)
        search = self._manifest.decode
        if method == RERANKED:
            search = self._manifest.methods[RERANKED]["decode"]
        batch_size = self._batch_size(_BATCH_SIZE, beam_size or search.get("beam_size", 1))
        return [captions[0] for captions in self._caption_all(images, caption_batch, batch_size)]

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
        """Return `count` different captions for each image, or fewer if the model has no more.

        They come from diverse beam search, or are sampled if a temperature is given. For
        `reranked` they are its best candidates.
        """
        self._check(detail, method)
        _check_set_options(count, temperature, seed)
        if method == RERANKED:
            if temperature is not None:
                raise CapswitchError("reranked does not sample. Leave the temperature out.")
            beam_size = self._manifest.methods[RERANKED]["decode"]["beam_size"]
            width = max(beam_size, count)
            caption_batch = self._reranker(detail, width, count)
        else:
            width = _CANDIDATES_FOR_CAPTION * count
            caption_batch = self._set_decoder(method, detail, count, temperature)
        batch_size = self._batch_size(max(1, _BATCH_SIZE // count), width)
        # The caller's random numbers go on as if nothing had been drawn. None forks all GPUs'.
        devices: list[int] | None = [] if self._device.type == "cpu" else None
        with torch.random.fork_rng(devices, device_type=self._device.type):
            seed_step(self._device, int(seed), 0)
            return self._caption_all(images, caption_batch, batch_size)

    def _batch_size(self, limit: int, width: int) -> int:
        """Return `limit`, or fewer pictures for a large chat model with `width` captions each."""
        if not self._captioner.is_chat:
            return limit
        max_steps = self._manifest.decode.get("max_steps", _USUAL_STEPS)
        return int(cast(Any, self._captioner).pictures_at_once(limit, width, max_steps))

    def _check(self, detail: float | None, method: str | None) -> None:
        if detail is not None and not (isinstance(detail, Real) and 0 <= float(detail) <= 1):
            raise CapswitchError(f"detail is {detail!r}. Give a number from 0 to 1.")
        if method is not None and method not in self.methods:
            hint = suggest(method, self.methods) if self.methods else "It has no switch."
            raise CapswitchError(f"{self._folder} has no method '{method}'. {hint}")

    @torch.no_grad()
    def _caption_all(
        self, images: Any, caption_batch: CaptionBatch, batch_size: int
    ) -> list[list[str]]:
        """Return a list of captions for each of the user's images, computed in batches."""
        items = list(expand_inputs(images))
        sets = []
        for first in range(0, len(items), batch_size):
            sets += caption_batch(items[first : first + batch_size])
        if self._manifest.tokenizer == "characters":
            return [[caption.replace(" ", "") for caption in captions] for captions in sets]
        return sets

    def _feature_maker(self, origin: dict[str, Any], size: int, needs_boxes: bool) -> FeatureMaker:
        precision = self._manifest.precision
        return FeatureMaker(self._folder, origin, size, self._device, precision, needs_boxes)

    def _decoder(
        self, method: str | None, detail: float | None, beam_size: int | None
    ) -> CaptionBatch:
        """Return what decodes one caption: the study's decoder, or beam search if given a size."""
        model, classifier = self._model_and_classifier(method, detail)
        decode = DECODERS.load(self._manifest.decoder)
        options = dict(self._manifest.decode)
        if beam_size:
            if decode is not beam_search:  # the other decoder's options do not apply
                decode = beam_search
                options = {"max_steps": options["max_steps"]}
            options["beam_size"] = beam_size

        def caption_batch(items: Sequence[Any]) -> list[list[str]]:
            decoded = decode(model, self._features(items), classifier=classifier, **options)
            best = decoded.sentences.tokens[:, 0].tolist()
            return [[model.vocabulary.spell(tokens)] for tokens in best]

        return caption_batch

    def _set_decoder(
        self, method: str | None, detail: float | None, count: int, temperature: float | None
    ) -> CaptionBatch:
        """Return what decodes `count` different captions for each image."""
        model, classifier = self._model_and_classifier(method, detail)
        options: dict[str, Any] = {"classifier": classifier}
        if "max_steps" in self._manifest.decode:
            options["max_steps"] = self._manifest.decode["max_steps"]

        def caption_batch(items: Sequence[Any]) -> list[list[str]]:
            return distinct_captions(model, self._features(items), count, temperature, **options)

        return caption_batch

    def _reranker(self, detail: float | None, beam_size: int | None, count: int) -> CaptionBatch:
        """Return what gives each image the `count` candidates that the listener ranks best."""
        settings = self._manifest.methods[RERANKED]
        if detail is None:
            detail = settings["detail"]
        model = self._captioner
        classifier = self._classifier(settings["switch"], detail)
        listener = Listener.load(self._folder / LISTENER, self._device)
        # An export that lacks this key keeps the meaning that it had when it was made.
        options = {"prefer_ended": former_defaults()["rerank.prefer_ended"]} | settings["decode"]
        if beam_size:
            options["beam_size"] = beam_size
        origin = read_document(self._folder / LISTENER / "model.json", Listener.kind)["features"]
        size = listener.settings["feature_size"]
        listener_features = self._feature_maker(origin, size, needs_boxes=False)

        def caption_batch(items: Sequence[Any]) -> list[list[str]]:
            regions = self._features(items)
            listener_regions = listener_features(items) if model.is_chat else None
            candidates = propose(model, listener, regions, classifier, listener_regions, **options)
            sets = []
            for ranked in candidates.best(settings, count):
                distinct = list(dict.fromkeys(caption for caption in ranked if caption))
                sets.append(distinct or [""])
            return sets

        return caption_batch

    def _model_and_classifier(
        self, method: str | None, detail: float | None
    ) -> tuple[Captioner, Classifier]:
        """Return what a method decodes with. Only `distilled` changes the body with the detail."""
        captioner = self._captioner.without_stutters(self._manifest.stops_stutters(method, detail))
        if method != DISTILLED:
            return captioner, self._classifier(method, detail)
        path = classifier_file(self._folder, DISTILLED)
        weights, _ = read_tensors(path, Captioner.kind)
        try:
            model = captioner.interpolated(weights, 1.0 if detail is None else float(detail))
        except (KeyError, RuntimeError):
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.") from None
        return model, model.classifier

    def _classifier(self, method: str | None, detail: float | None) -> Classifier:
        """Return the classifier between the generic one (detail 0) and the method's (detail 1)."""
        generic = self._captioner.classifier
        method = method or self._manifest.default
        if method is None:
            return generic
        path = classifier_file(self._folder, method)
        tuned = Classifier.load(path, self._device, generic.weight.dtype)
        if tuned.weight.shape != generic.weight.shape:
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.")
        return dial(generic, tuned, 1.0 if detail is None else float(detail))
