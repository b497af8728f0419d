"""`capswitch.load`: a model that captions, from its folder or its name alone."""

import math
import os
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast

import torch

from capswitch.api.batches import (
    BLOCK_GROUPS,
    Captioning,
    Captions,
    Decode,
    Shard,
    caption_batches,
    plan_batches,
)
from capswitch.api.grouping import group_inputs
from capswitch.api.input_files import expand_inputs
from capswitch.api.inputs import ChatReader, FeatureMaker, Reader
from capswitch.api.model_source import ImageSize, ModelSource, find_model, load_chat_model
from capswitch.config.history import former_defaults
from capswitch.core.devices import choose_device
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.files import read_document
from capswitch.core.plugins import load_plugins
from capswitch.core.registry import DECODERS
from capswitch.core.tensor_files import read_tensors
from capswitch.data.batches import Regions
from capswitch.decoding.beam import beam_search
from capswitch.decoding.contrastive import DEFAULT_DETAIL, DETAILED_PROMPT, OPENING, contrastive
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.diverse_beam import distinct_captions
from capswitch.decoding.look_alikes import GROUP_SIZE
from capswitch.decoding.rerank import propose
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener
from capswitch.switch.bundle import LISTENER, Manifest, classifier_file, dial
from capswitch.switch.selection import CONTRASTIVE, DISTILLED, RERANKED, is_contrastive

_BATCH_SIZE = 16  # on a CPU, where more gain nothing
_CANDIDATES_FOR_CAPTION = 3  # the most that a search for a set carries
_USUAL_STEPS = 20
_SENTENCE_STEPS = 48  # for a chat model with no study, and the default prompt
_ANSWER_STEPS = 256  # with a user's prompt, which may ask for a paragraph
_MAX_SET_SIZE = 100
_MIN_TEMPERATURE = 0.01
_DEVICES = ("auto", "cpu", "cuda", "mps")


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "auto",
    plugins: Iterable[str | Path] = (),
    prompt: str | None = None,
    image_size: ImageSize = None,
    max_tokens: int | None = None,
    batch_size: int | None = None,
) -> "Model":
    """Open a study's export, an imported model or a chat model, by its folder or its Hub name.

    A model never runs code by itself. If it has a plug-in's architecture or decoder, name that
    file in `plugins`. Options that are left out are the study's, or chosen to suit the model.
    """
    if device.partition(":")[0] not in _DEVICES:
        raise CapswitchError(f"There is no device '{device}'. {suggest(device, _DEVICES)}")
    _check_size("The image size", None if image_size == "native" else image_size)
    _check_size("The limit of tokens", max_tokens)
    _check_size("The batch size", batch_size)
    load_plugins([plugins] if isinstance(plugins, str | Path) else plugins)
    source = find_model(folder)
    return Model(source, choose_device(device), prompt, image_size, max_tokens, batch_size)


def _is_positive_integer(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _check_size(name: str, size: object) -> None:
    if size is not None and not _is_positive_integer(size):
        raise CapswitchError(f"{name} is {size!r}. Give a whole number from 1 up.")


def _check_set_options(count: int, temperature: float | None, seed: int) -> None:
    if not _is_positive_integer(count) or count > _MAX_SET_SIZE:
        raise CapswitchError(f"The count is {count!r}. Give one from 1 to {_MAX_SET_SIZE}.")
    if temperature is not None and not (
        isinstance(temperature, Real) and _MIN_TEMPERATURE <= float(temperature) < math.inf
    ):
        raise CapswitchError(
            f"The temperature is {temperature!r}. Give {_MIN_TEMPERATURE} or more."
        )
    _check_seed(seed)


def _check_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise CapswitchError(f"The seed is {seed!r}. Give a whole number from 0 up.")


class Model:
    """A captioner with any switches that it has, as `capswitch.load` returns it."""

    def __init__(
        self,
        source: ModelSource,
        device: torch.device,
        prompt: str | None,
        image_size: ImageSize,
        max_tokens: int | None,
        batch_size: int | None,
    ) -> None:
        self._source = source
        self._folder = source.folder or Path(source.place)
        self._device = device
        self._image_size = image_size
        self._given_batch_size = batch_size
        self._is_prompt_free = source.folder is None and prompt is None
        if source.folder is None:
            self._captioner = load_chat_model(source, device, image_size)
            steps = _SENTENCE_STEPS if prompt is None else _ANSWER_STEPS
            self._manifest = Manifest(decoder="greedy", decode={"max_steps": steps})
        elif image_size is not None:
            raise CapswitchError(f"{source.place} keeps its study's image size. Leave that out.")
        else:
            self._captioner = Captioner.load(source.folder, device)
            self._manifest = Manifest.load(source.folder)
        if prompt is not None:
            self._captioner = self._captioner.with_prompt(prompt)
        self._max_steps = max_tokens or self._manifest.decode.get("max_steps", _USUAL_STEPS)
        self._features: Reader
        if self._captioner.is_chat:
            self._features = ChatReader(self._captioner.chat, self._captioner.settings["prompt"])
        else:
            origin = read_document(self._folder / "model.json", Captioner.kind)["features"]
            size = self._captioner.settings["feature_size"]
            self._features = self._feature_maker(origin, size, self._captioner.body.needs_boxes)

    @property
    def methods(self) -> list[str]:
        """The methods that a study gave this model. Every model takes `contrastive` as well."""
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

        `detail` 0 is the generic caption, and 1, the default, the discriminative one. The methods
        `reranked` and `contrastive` have defaults of their own. `contrastive` tells each image
        from its look-alikes among these images, so give them all in one call.
        """
        captioning = self.one_caption(detail, method, beam_size, seed=None)
        return [captions[0] for captions in _caption_all(captioning, images)]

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
        captioning = self.several_captions(count, detail, method, temperature, seed)
        # The caller's random numbers go on as if nothing had been drawn. None forks all GPUs'.
        devices: list[int] | None = [] if self._device.type == "cpu" else None
        with torch.random.fork_rng(devices, device_type=self._device.type):
            return _caption_all(captioning, images)

    def one_caption(
        self, detail: float | None, method: str | None, beam_size: int | None, seed: int | None
    ) -> Captioning:
        """Return the work of `caption`, for the command to run in batches. This is internal."""
        method, detail = self._settle(method, detail)
        _check_size("The beam size", beam_size)
        if seed is not None:
            _check_seed(seed)
        if method == RERANKED:
            width = beam_size or self._manifest.methods[RERANKED]["decode"]["beam_size"]
            decode = self._reranker(detail, width, count=1)
        elif method and is_contrastive(method):
            if beam_size not in (None, 1):
                raise CapswitchError("contrastive has no beam. Leave the beam size out.")
            width = GROUP_SIZE
            decode = self._contrastive_decoder(method, detail)
        else:
            width = beam_size or self._manifest.decode.get("beam_size", 1)
            decode = self._decoder(method, detail, beam_size)
        options = {"method": method, "detail": detail, "beam size": width, "count": 1}
        if is_contrastive(method):
            options["beam size"] = 1  # its width is that of a group
        return self._captioning(decode, width, seed, options)

    def several_captions(
        self,
        count: int,
        detail: float | None,
        method: str | None,
        temperature: float | None,
        seed: int,
    ) -> Captioning:
        """Return the work of `caption_sets`, as `one_caption` does. This is internal."""
        method, detail = self._settle(method, detail)
        _check_set_options(count, temperature, seed)
        if is_contrastive(method):
            raise CapswitchError(
                "contrastive gives one caption for each picture. Leave out the count and the "
                "temperature."
            )
        if method == RERANKED:
            if temperature is not None:
                raise CapswitchError("reranked does not sample. Leave the temperature out.")
            width = max(self._manifest.methods[RERANKED]["decode"]["beam_size"], count)
            decode = self._reranker(detail, width, count)
        else:
            width = _CANDIDATES_FOR_CAPTION * count
            decode = self._set_decoder(method, detail, count, temperature)
        options = {"method": method, "detail": detail, "count": count, "temperature": temperature}
        return self._captioning(decode, width, int(seed), options)

    def _settle(self, method: str | None, detail: float | None) -> tuple[str | None, float]:
        """Check a method and its detail, and return them with the defaults filled in."""
        if detail is not None and not (isinstance(detail, Real) and 0 <= float(detail) <= 1):
            raise CapswitchError(f"detail is {detail!r}. Give a number from 0 to 1.")
        stored = [name for name in self.methods if not is_contrastive(name)]
        beneath = [name for name in stored if name != RERANKED]
        known = [*stored, CONTRASTIVE, *(f"{CONTRASTIVE}+{name}" for name in beneath)]
        if method is not None and method not in known:
            hint = suggest(method, known)
            if not self.methods:
                hint = f"It has no switch. {hint}"
            raise CapswitchError(f"{self._source.place} has no method '{method}'. {hint}")
        if detail is None and method == RERANKED:
            detail = self._manifest.methods[RERANKED]["detail"]
        elif detail is None and method and is_contrastive(method):
            detail = self._manifest.methods.get(method, {}).get("detail", DEFAULT_DETAIL)
        elif detail is None:
            detail = 1
        return method or self._manifest.default, float(detail)

    def _captioning(
        self, decode: Decode, width: int, seed: int | None, options: dict[str, Any]
    ) -> Captioning:
        """Return the work of a decoder that carries `width` captions for each image."""
        readers = [self._features]
        prompt = self._captioner.settings.get("prompt")
        if self._is_prompt_free and is_contrastive(options["method"]):
            prompt = DETAILED_PROMPT
            readers = [ChatReader(self._captioner.chat, prompt)]
        if options["method"] == RERANKED and self._captioner.is_chat:
            description = read_document(self._folder / LISTENER / "model.json", Listener.kind)
            size = description["settings"]["feature_size"]
            readers.append(self._feature_maker(description["features"], size, needs_boxes=False))

        def decode_without_spaces(regions: Sequence[Regions], sizes: Sequence[int]) -> Captions:
            return [[text.replace(" ", "") for text in texts] for texts in decode(regions, sizes)]

        settings = options | {
            "prompt": prompt,
            "image size": self._image_size,
            "max tokens": self._max_steps,
            "seed": seed,
        }
        return Captioning(
            source=self._source,
            readers=readers,
            decode=decode_without_spaces if self._manifest.tokenizer == "characters" else decode,
            device=self._device,
            batch_size=self._given_batch_size or self._batch_size(options["count"], width),
            needs_look_alikes=is_contrastive(options["method"]),
            seed=seed,
            settings=settings,
        )

    def _batch_size(self, count: int, width: int) -> int:
        """Return how many images to decode at once, for `count` captions of each."""
        limit = BLOCK_GROUPS if self._device.type == "cuda" else _BATCH_SIZE
        limit = max(1, limit // count)
        if not self._captioner.is_chat:
            return limit
        return int(cast(Any, self._captioner).pictures_at_once(limit, width, self._max_steps))

    def _feature_maker(self, origin: dict[str, Any], size: int, needs_boxes: bool) -> FeatureMaker:
        precision = self._manifest.precision
        return FeatureMaker(self._folder, origin, size, self._device, precision, needs_boxes)

    def _decoder(self, method: str | None, detail: float, beam_size: int | None) -> Decode:
        """Return what decodes one caption: the study's decoder, or beam search if given a size."""
        model, classifier = self._model_and_classifier(method, detail)
        search = DECODERS.load(self._manifest.decoder)
        options = dict(self._manifest.decode)
        if beam_size:
            if search is not beam_search:  # the other decoder's options do not apply
                search = beam_search
                options = {}
            options["beam_size"] = beam_size
        options["max_steps"] = self._max_steps

        def decode(regions: Sequence[Regions], _: Sequence[int]) -> Captions:
            return _best_captions(
                model, search(model, regions[0], classifier=classifier, **options)
            )

        return decode

    def _contrastive_decoder(self, method: str, detail: float) -> Decode:
        """Return what decodes groups of look-alikes, on any method that follows a plus sign."""
        model, classifier = self._model_and_classifier(method.partition("+")[2] or None, 1.0)
        search = partial(
            contrastive, classifier=classifier, detail=detail, max_steps=self._max_steps
        )
        if self._is_prompt_free:
            model = model.with_prompt(DETAILED_PROMPT)
            search = partial(search, opening=cast(Any, model.vocabulary).encode_opening(OPENING))

        def decode(regions: Sequence[Regions], group_sizes: Sequence[int]) -> Captions:
            return _best_captions(model, search(model, regions[0], group_sizes))

        return decode

    def _set_decoder(
        self, method: str | None, detail: float, count: int, temperature: float | None
    ) -> Decode:
        """Return what decodes `count` different captions for each image."""
        model, classifier = self._model_and_classifier(method, detail)
        options = {"classifier": classifier, "max_steps": self._max_steps}

        def decode(regions: Sequence[Regions], _: Sequence[int]) -> Captions:
            return distinct_captions(model, regions[0], count, temperature, **options)

        return decode

    def _reranker(self, detail: float, beam_size: int, count: int) -> Decode:
        """Return what gives each image the `count` candidates that the listener ranks best."""
        settings = self._manifest.methods[RERANKED]
        model = self._captioner.without_stutters(self._manifest.no_stutter)
        classifier = self._classifier(settings["switch"], detail)
        listener = Listener.load(self._folder / LISTENER, self._device)
        # An export that lacks this key keeps the meaning that it had when it was made.
        options = {"prefer_ended": former_defaults()["rerank.prefer_ended"]} | settings["decode"]
        options |= {"beam_size": beam_size, "max_steps": self._max_steps}

        def decode(regions: Sequence[Regions], _: Sequence[int]) -> Captions:
            listener_regions = regions[1] if model.is_chat else None
            candidates = propose(
                model, listener, regions[0], classifier, listener_regions, **options
            )
            sets = []
            for ranked in candidates.best(settings, count):
                distinct = list(dict.fromkeys(caption for caption in ranked if caption))
                sets.append(distinct or [""])
            return sets

        return decode

    def _model_and_classifier(
        self, method: str | None, detail: float
    ) -> tuple[Captioner, Classifier]:
        """Return what a method decodes with. Only `distilled` changes the body with the detail."""
        captioner = self._captioner.without_stutters(self._manifest.stops_stutters(method, detail))
        if method != DISTILLED:
            return captioner, self._classifier(method, detail)
        path = classifier_file(self._folder, DISTILLED)
        weights, _ = read_tensors(path, Captioner.kind)
        try:
            model = captioner.interpolated(weights, detail)
        except (KeyError, RuntimeError):
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.") from None
        return model, model.classifier

    def _classifier(self, method: str | None, detail: float) -> Classifier:
        """Return the classifier between the generic one (detail 0) and the method's (detail 1)."""
        generic = self._captioner.classifier
        if method is None:
            return generic
        path = classifier_file(self._folder, method)
        tuned = Classifier.load(path, self._device, generic.weight.dtype)
        if tuned.weight.shape != generic.weight.shape:
            raise CapswitchError(f"{path} is another model's. Restore the folder whole.")
        return dial(generic, tuned, detail)


def _best_captions(model: Captioner, decoded: Decoded) -> Captions:
    return [[model.vocabulary.spell(tokens)] for tokens in decoded.sentences.tokens[:, 0].tolist()]


def _caption_all(captioning: Captioning, images: Any) -> Captions:
    """Return a list of captions for each of the user's images. Raise if one cannot be read."""
    items = list(expand_inputs(images))
    groups = group_inputs(captioning, items, Shard())
    batches = plan_batches(groups, captioning.batch_size, Shard(), range(len(items)))
    captions: dict[int, list[str]] = {}
    for captioned in caption_batches(captioning, items, batches):
        if captioned.faults:
            raise captioned.faults[min(captioned.faults)]
        captions |= captioned.captions
    return [captions[index] for index in range(len(items))]
