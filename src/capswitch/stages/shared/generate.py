"""Have variants caption a split."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch

from capswitch.config import job_params
from capswitch.core.cpu_tuning.packing import fixed_weights
from capswitch.core.progress import say
from capswitch.core.registry import DECODERS, OBJECTIVES, SAMPLERS
from capswitch.data.batches import Split
from capswitch.decoding.captions import Decode, caption_sets_for_split, caption_split, decoded_texts
from capswitch.decoding.contrastive import contrastive
from capswitch.decoding.look_alikes import (
    GROUP_SIZE,
    Group,
    batches_of_groups,
    embed_regions,
    group_look_alikes,
)
from capswitch.decoding.rerank import propose
from capswitch.decoding.sampling import sample
from capswitch.decoding.together import caption_together
from capswitch.metrics.evaluation import System
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import DECODE_SECONDS, Description, write_captions
from capswitch.stages.shared.variants import Variant
from capswitch.switch.selection import CONTRASTIVE
from capswitch.training.objective import Setup
from capswitch.training.seeding import seed_step

_USUAL_BEAM = 10


class DecodingParams(Protocol):
    """The part of a stage's `Params` that decoding reads."""

    seed: int
    decode: job_params.Decode
    diversity: job_params.SetSize | None


def search_of(decode: job_params.Decode, classifier: Classifier) -> Decode:
    """Return the study's decoder, bound to its options and to this classifier."""
    return partial(DECODERS.load(decode.decoder), classifier=classifier, **decode.options)


def search_batch_size(decode: job_params.Decode, model: Captioner, split: Split) -> int:
    """Return how many images the study's decoder takes at once with this model."""
    width = decode.options.get("beam_size", 1)
    return model.images_at_once(decode.batch_size, split, width, decode.max_steps)


def images_at_once(batch_size: int, beam_size: int) -> int:
    """Return a batch size that is smaller for a wider beam, so that it takes no more memory."""
    return max(1, batch_size * _USUAL_BEAM // beam_size)


@dataclass(frozen=True)
class CaptionMaker:
    """Captions the splits of a job's corpus as the study asks."""

    inputs: Inputs
    params: DecodingParams

    def generate(
        self, variant: Variant, split_name: str, known_captions: list[str] | None = None
    ) -> System:
        """Return one caption for each image, and a set of them if the study wants sets.

        A variant that names a sampler uses that for both, and has only sets unless the sampler is
        `single`. `known_captions` spare the search for single captions. `contrastive` has no sets.
        """
        if variant.description.get("decoder") == CONTRASTIVE:
            with self.timed(split_name, variant.name):
                contrasted = self._contrast(variant, split_name)
            return System(contrasted, contrasted)
        params, device, model = self.params, self.inputs.device, variant.model
        sampler = SAMPLERS.get(variant.description.get("decoder", ""))
        draw = self._sampling_of(variant)
        search = draw if sampler else search_of(params.decode, variant.classifier)
        split, decode = self.inputs.split(split_name, model), params.decode
        captions, sets = [], []
        if sampler is None or sampler.single:
            seed_step(device, params.seed, 0)
            batch_size = search_batch_size(decode, model, split)
            with self.timed(split_name, variant.name):
                captions = known_captions or caption_split(model, split, search, batch_size)
        if params.diversity:
            seed_step(device, params.seed, 1)
            count = params.diversity.captions
            batch_size = model.images_at_once(decode.batch_size, split, count, decode.max_steps)
            sets = caption_sets_for_split(model, split, partial(draw, count=count), batch_size)
        return System(captions, captions, sets=sets)

    def _contrast(self, variant: Variant, split_name: str) -> list[str]:
        """Return the split's captions, each decoded against its look-alikes in that split."""
        model, decode = variant.model.eval(), self.params.decode
        split = self.inputs.split(split_name, model)
        batch_size = model.images_at_once(decode.batch_size, split, GROUP_SIZE, decode.max_steps)
        search = partial(
            contrastive,
            classifier=variant.classifier,
            detail=variant.description["settings"]["detail"],
            max_steps=decode.max_steps,
        )
        captions = [""] * len(split)
        seed_step(self.inputs.device, self.params.seed, 0)  # for a plug-in body with noise
        with fixed_weights():
            for groups in batches_of_groups(self._look_alikes(split), batch_size):
                images = [image for group in groups for image in group]
                decoded = search(model, split.regions(images), [len(group) for group in groups])
                for image, (caption,) in zip(images, decoded_texts(model, decoded), strict=True):
                    captions[image] = caption
        return captions

    def _look_alikes(self, split: Split) -> list[Group]:
        """Return the split's groups by the study's features, so the same for every model."""
        on_cpu = Split(split.examples, self.inputs.store, split.vocabulary, torch.device("cpu"))
        batches = on_cpu.in_order(self.params.decode.batch_size)
        return group_look_alikes(torch.cat([embed_regions(regions) for regions in batches]))

    def _sampling_of(self, variant: Variant) -> partial[Any]:
        """Return what draws its samples: its sampler, its objective's method, or plain sampling."""
        description = variant.description
        options: dict[str, Any] = {
            "classifier": variant.classifier,
            "max_steps": self.params.decode.max_steps,
        }
        if sampler := SAMPLERS.get(description.get("decoder", "")):
            return partial(sampler.load(), **options, **description["settings"])
        declared = OBJECTIVES.get(description["method"])
        if declared and declared.sampling:
            settings = {key: description["settings"][key] for key in declared.keys}
            objective = declared.load()(Setup(), **settings)
            return partial(getattr(objective, declared.sampling[0]), **options)
        return partial(sample, **options)

    def describe(self, variant: Variant) -> Description:
        """Return its description, with the study's decoder unless it names a sampler."""
        description = variant.description.copy()
        description.setdefault("decoder", self.params.decode.decoder)
        return description

    def write_all(
        self, variants: Iterable[Variant], split: str, folder: Path
    ) -> dict[str, Description]:
        """Write each variant's captions to the folder, and return the descriptions by name."""
        descriptions: dict[str, Description] = {}
        group: list[Variant] = []
        for variant in variants:
            is_alone = not self._is_searched_together(variant)
            if group and (is_alone or variant.model.body is not group[0].model.body):
                descriptions |= self._write_group(group, split, folder)
                group = []
            group.append(variant)
            if len(group) == self._group_size(variant):
                descriptions |= self._write_group(group, split, folder)
                group = []
            del variant  # frees a finished classifier before the next is loaded
        return descriptions | self._write_group(group, split, folder)

    def _is_searched_together(self, variant: Variant) -> bool:
        """Return whether it takes the study's decoder, and that draws no random numbers."""
        has_own_decoder = variant.description.get("decoder", "") in (*SAMPLERS, CONTRASTIVE)
        return self.params.decode.decoder in ("beam", "greedy") and not has_own_decoder

    def _group_size(self, variant: Variant) -> int:
        """Return how many classifiers are to share its body's pass over the images."""
        if not self._is_searched_together(variant):
            return 1
        count = variant.classifier.count_in_budget(self.inputs.task.context.classifier_gigabytes)
        return max(1, count - 1)  # wFT makes two at once, and one of those may have to wait

    def _write_group(
        self, group: Sequence[Variant], split: str, folder: Path
    ) -> dict[str, Description]:
        searched: Sequence[list[str] | None] = [None] * len(group)
        if group and self._is_searched_together(group[0]):
            searched = self._search_together(group, split)
        for variant, captions in zip(group, searched, strict=True):
            say(f"{self.inputs.task.job.id}: {variant.name}")
            system = self.generate(variant, split, captions)
            write_captions(folder, variant.name, self.inputs.ids(split), system)
        return {variant.name: self.describe(variant) for variant in group}

    def _search_together(self, variants: Sequence[Variant], split_name: str) -> list[list[str]]:
        """Return the single captions of variants with one body, which encodes each batch once."""
        decode, model = self.params.decode, variants[0].model
        split = self.inputs.split(split_name, model)
        classifiers = [variant.classifier for variant in variants]
        search = partial(DECODERS.load(decode.decoder), **decode.options)
        batch_size, label = search_batch_size(decode, model, split), self.inputs.task.job.id
        seed_step(self.inputs.device, self.params.seed, 0)  # for a plug-in body with noise
        results = caption_together(model, classifiers, split, search, batch_size, label)
        for variant, result in zip(variants, results, strict=True):
            self._note_seconds(split_name, variant.name, result.seconds)
        return [result.captions for result in results]

    def rerank(
        self,
        model: Captioner,
        classifier: Classifier,
        split: str,
        rerank: job_params.Rerank,
        weightings: Sequence[Mapping[str, float]],
        set_size: int | None = None,
    ) -> list[System]:
        """Return the split's captions under each weighting. A set is the best candidates."""
        model = model.without_stutters(rerank.no_stutter)
        listener = self.inputs.model(Listener, "listener")
        if set_size is None:
            set_size = self.params.diversity.captions if self.params.diversity else 1
        images, decode = self.inputs.split(split, model), self.params.decode
        limit = images_at_once(decode.batch_size, rerank.beam_size)
        batch_size = model.images_at_once(limit, images, rerank.beam_size, decode.max_steps)
        batches = images.in_order(batch_size)
        listener_batches = self.inputs.split(split, listener).in_order(batch_size)
        options = rerank.options
        sets_by_weighting: list[list[list[str]]] = [[] for _ in weightings]
        with fixed_weights():
            for regions, listener_regions in zip(batches, listener_batches, strict=True):
                candidates = propose(
                    model, listener, regions, classifier, listener_regions, **options
                )
                for sets, weights in zip(sets_by_weighting, weightings, strict=True):
                    sets += candidates.best(weights, set_size)
        systems = []
        for sets in sets_by_weighting:
            best = [group[0] for group in sets]
            systems.append(System(best, best, sets=sets if len(sets[0]) > 1 else ()))
        return systems

    @contextmanager
    def timed(self, split: str, name: str) -> Iterator[None]:
        """Add the block's time to this variant's."""
        started = time.monotonic()
        yield
        self._note_seconds(split, name, time.monotonic() - started)

    def _note_seconds(self, split: str, name: str, seconds: float) -> None:
        """Add to a variant's decoding time, on the test split alone.

        It goes into the record and not into a result, as it never repeats exactly.
        """
        if split == "test":
            noted = self.inputs.task.notes.setdefault(DECODE_SECONDS, {})
            noted[name] = round(noted.get(name, 0) + seconds, 4)
