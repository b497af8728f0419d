"""A study's parameters, from which each stage's `select` takes its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

from capswitch.config import schema
from capswitch.config.job_params import (
    CrossEntropy,
    Decode,
    Evaluate,
    ImportedFeatures,
    Reinforcement,
    Rerank,
    SetSize,
    Settings,
    SwitchBounds,
    WordLimit,
    part_of,
)
from capswitch.config.remarks import remarks
from capswitch.core.registry import ARCHITECTURES, METRICS
from capswitch.core.run_id import RunId
from capswitch.metrics import ALWAYS_COMPUTED, SET_ACCURACY
from capswitch.stages.shared.comparisons import ComparisonPlan

_MODELS_THAT_READ_IMAGES = ("judge_model", "clip_model", "detector_model", "retriever")


class Survey(Protocol):
    """What was found about the files that params.yaml names. See `pipeline.sources.Sources`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]  # the launcher stores it with `asdict`

    @property
    def models(self) -> list[str]: ...
    @property
    def images(self) -> int: ...
    @property
    def data_digest(self) -> str | None: ...
    @property
    def digests(self) -> Mapping[str, str]: ...
    @property
    def is_chat(self) -> bool: ...
    @property
    def bases(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class Study:
    """All of params.yaml, and the parts of it that more than one stage takes."""

    params: schema.Params
    sources: Survey

    @property
    def runs(self) -> list[str]:
        """The name of each model with each seed."""
        seeds = self.params.seed
        return [str(RunId(model, seed)) for model in self.sources.models for seed in seeds]

    def for_model(self, model: str) -> "Study":
        """Return the study as one model's jobs see it: with its base and its `per_model` keys.

        Those of `ce` and `rl` are applied later, as a method may train another architecture.
        """
        own = {
            "base": self.sources.bases.get(model),
            "finetune": self.params.finetune.for_model(model),
            "decode": self.params.decode.for_model(model),
            "comparisons": self.params.comparisons.for_model(model),
        }
        return replace(self, params=self.params.model_copy(update=own))

    @property
    def remarks(self) -> list[str]:
        return list(remarks(self.params))

    @cached_property
    def comparisons(self) -> ComparisonPlan:
        return ComparisonPlan(self.params)

    def by_content(self, name: str | None) -> str | None:
        """Return the digest of the file or folder of that name, or else the name itself."""
        if name is None:
            return None
        return self.sources.digests.get(name, name)

    def imported(self, files: schema.Features | schema.FeatureFiles) -> ImportedFeatures:
        """Return the digests of these files of features, boxes and tags."""
        names = files.pick(ImportedFeatures.model_fields)
        return ImportedFeatures.model_validate({key: self.by_content(names[key]) for key in names})

    # Training

    @property
    def is_from_scratch(self) -> bool:
        return self.params.base is None

    @property
    def trains(self) -> bool:
        """Whether it has CE and RL. With a base, it does only to train a chat model's head."""
        return self.is_from_scratch or (self.sources.is_chat and self.params.chat.head_rl)

    @property
    def base_makes_features(self) -> bool:
        """Whether `base` is a pretrained captioner, whose encoder stands in for the backbone."""
        return self.sources.models == ["pretrained"] and not self.sources.is_chat

    @property
    def word_limit(self) -> WordLimit:
        return part_of(self.params.vocabulary, WordLimit)

    def sizes(self, architecture: str) -> dict[str, Settings]:
        """Return the section `architectures` with this one alone."""
        sizes = getattr(self.params.architectures, architecture).model_dump()
        for key in ARCHITECTURES[architecture].model_keys:
            sizes[key] = self.by_content(sizes[key])
        return {architecture: sizes}

    def ce(self, architecture: str) -> CrossEntropy:
        """Return the section `ce`, with this architecture's `per_model` keys in place."""
        return part_of(self.params.ce.for_model(architecture), CrossEntropy)

    def rl(self, architecture: str) -> Reinforcement:
        """Return the section `rl`, with this architecture's `per_model` keys in place."""
        return part_of(self.params.rl.for_model(architecture), Reinforcement)

    # Decoding and scoring

    @property
    def decode(self) -> Decode:
        """The section `decode`, without the keys of other decoders."""
        decode = self.params.decode
        keys = {"decoder", "batch_size", *decode.options}
        return Decode.model_validate(decode.model_dump(include=keys))

    @property
    def rival_prompt(self) -> str | None:
        return self.params.chat.rival_prompt if self.sources.is_chat else None

    @property
    def diversity(self) -> SetSize | None:
        """The size of each image's set of captions, or None if the study wants no sets."""
        return part_of(self.params.diversity, SetSize) if self.params.wants_sets else None

    @property
    def rerank(self) -> Rerank | None:
        if not self.params.rerank.enabled:
            return None
        # Without the length penalty, as the length has its own term in the choice.
        beam_keys = {"max_steps", "suppress_unknown", "ban_bad_endings"}
        beam = self.params.decode.model_dump(include=beam_keys)
        return part_of(self.params.rerank, Rerank, decode=beam, no_stutter=self.no_stutter)

    @property
    def no_stutter(self) -> bool:
        """Whether the study's own captions follow the rule. With null, only its exports do."""
        return bool(self.params.dial.no_stutter)

    @property
    def switch_bounds(self) -> SwitchBounds:
        return part_of(self.params.select, SwitchBounds)

    def metrics(self, split: str) -> list[str]:
        """Return the metrics of that split. The slow ones are left for test."""
        requested = (name for name in METRICS if name in self.params.evaluate.requested)
        chosen = dict.fromkeys([*ALWAYS_COMPUTED, *requested])
        return [name for name in chosen if split == "test" or not METRICS[name].slow]

    def curve_metrics(self, split: str) -> list[str]:
        """Return the metrics that measure the accuracy of sets."""
        if not self.params.wants_sets:
            return []
        on_curves: list[str] = list(self.params.diversity.curve_metrics)
        if split == "val":
            return on_curves
        requested = [*self.metrics(split), *on_curves]
        return [name for name in SET_ACCURACY.values() if name in requested]

    def evaluate(self, split: str) -> Evaluate:
        """Return the metrics of that split, and the keys that they read."""
        section, metrics = self.params.evaluate, self.metrics(split)
        values: dict[str, Any] = {"metrics": metrics}
        for name in (*metrics, *self.curve_metrics(split)):
            values |= section.pick(METRICS[name].keys)
            for key, value in section.pick(METRICS[name].reads).items():
                values[key] = value if key == "clip_prefix" else self.by_content(value)
        if section.retriever:
            values["retriever"] = self.by_content(section.retriever)
        if section.retriever_vocabulary:
            values["retriever_vocabulary"] = self.by_content(section.retriever_vocabulary)
        return Evaluate.model_validate(values)

    def looks_at_images(self, split: str) -> bool:
        """Return whether a metric of that split reads the image files."""
        if any("images" in METRICS[name].arguments for name in self.metrics(split)):
            return True
        settings = self.evaluate(split).settings
        return any(settings.get(key) for key in _MODELS_THAT_READ_IMAGES)

    def scoring_precision(self, split: str) -> str | None:
        """Return `precision` if the scores of that split depend on it."""
        return self.params.precision if self.looks_at_images(split) else None
