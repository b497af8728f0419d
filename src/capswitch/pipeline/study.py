"""The parameters, cut into the pieces that rules name under `params:`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from capswitch.config.component_keys import cells_of
from capswitch.config.job_params import Retrain
from capswitch.config.locations import base_pictures, data_name
from capswitch.config.remarks import remarks
from capswitch.config.schema import Params, Training
from capswitch.core.registry import (
    ARCHITECTURES,
    CLASSIFIER_LOSSES,
    METRICS,
    OBJECTIVES,
    SAMPLERS,
    comparisons,
    trained_as,
)
from capswitch.metrics import ALWAYS_COMPUTED, SET_ACCURACY
from capswitch.pipeline.sources import Sources

Values = dict[str, Any]
_LOOP_KEYS = ("lr", "epochs")


@dataclass(frozen=True)
class Study:
    """A run is a model with a seed, such as 'att2in-seed0'. `job` is a job's wildcards."""

    params: Params
    sources: Sources

    @property
    def runs(self) -> list[str]:
        return [f"{model}-seed{seed}" for model in self.sources.models for seed in self.params.seed]

    @staticmethod
    def model(job: Any) -> str:
        return str(job.run.rpartition("-seed")[0])

    @staticmethod
    def seed(job: Any) -> int:
        return int(job.run.rpartition("-seed")[2])

    @property
    def remarks(self) -> list[str]:
        return list(remarks(self.params))

    def only(self, section: str, *keys: str) -> Values:
        return dict(getattr(self.params, section).model_dump(include=set(keys)))

    def without(self, section: str, *keys: str) -> Values:
        return dict(getattr(self.params, section).model_dump(exclude=set(keys)))

    def by_content(self, text: str | None) -> str | None:
        return text and self.sources.digests.get(text, text)

    # Data and training

    @property
    def data(self) -> Values:
        """Generated and downloaded data count by their recipe, and a user's own by its content."""
        if self.sources.data_digest:
            return {"content": self.sources.data_digest}
        return self.only("data", "scenes" if self.params.data.name == "scenes" else "name")

    @property
    def data_name(self) -> str:
        return data_name(self.params.data.name, self.params.data.path)

    @property
    def base_pictures(self) -> str | None:
        return self.by_content(base_pictures(self.params.base))

    @property
    def features(self) -> Values:
        own = self.params.features
        if self.sources.models == ["pretrained"] and not self.sources.is_chat:
            return {"backbone": self.by_content(self.params.base), "batch_size": own.batch_size}
        if own.path:
            keys = ("path", "boxes", *["tags"] * bool(own.tags))
            return {key: self.by_content(getattr(own, key)) for key in keys}
        backbone = {"backbone": self.by_content(own.backbone)}
        return self.without("features", "path", "boxes", "tags") | backbone

    def matching(self, section: str) -> Values:
        """Of the retriever or the listener."""
        own = self.without(section)
        return own | {"text_encoder": self.by_content(own["text_encoder"])}

    def sizes(self, job: Any) -> Values:
        own = self.only("architectures", name := self.architecture(job))[name]
        return {name: own | {n: self.by_content(own[n]) for n in ARCHITECTURES[name].model_keys}}

    def architecture(self, job: Any) -> str:
        """The run's own, unless the job trains a method that brings another."""
        cell = self.retrainings.get(getattr(job, "cell", ""))
        return (cell and OBJECTIVES[cell.method].architecture) or self.model(job)

    def ce(self, job: Any) -> Values:
        return self._for_model(self.params.ce, job)

    def rl(self, job: Any) -> Values:
        return self._for_model(self.params.rl, job)

    def _for_model(self, section: Training, job: Any) -> Values:
        return section.for_model(self.architecture(job)).model_dump(exclude={"per_model"})

    @property
    def finetune(self) -> Values:
        """Without the keys of losses that are not in use."""
        used = {
            key for name in self.params.finetune.methods for key in CLASSIFIER_LOSSES[name].keys
        }
        known = {key for each in CLASSIFIER_LOSSES.values() for key in each.keys}
        return self.without("finetune", *known - used)

    # Decoding and scoring

    @property
    def decode(self) -> Values:
        return self.only("decode", "decoder", "batch_size", *self.params.decode.options)

    @property
    def diversity(self) -> Values | None:
        return self.only("diversity", "captions") if self.params.wants_sets else None

    @property
    def rerank(self) -> Values | None:
        """No length penalty: the length has its own term in the choice."""
        beam = self.only("decode", "max_steps", "suppress_unknown", "ban_bad_endings")
        own = self.without("rerank", "enabled") | {"decode": beam}
        return own if self.params.rerank.enabled else None

    def metrics(self, split: str) -> list[str]:
        asked = (name for name in METRICS if name in self.params.evaluate.metrics)
        chosen = dict.fromkeys([*ALWAYS_COMPUTED, *asked])
        return [name for name in chosen if split == "test" or not METRICS[name].slow]

    def curve_metrics(self, split: str) -> list[str]:
        curves: list[str] = [*self.params.diversity.curve_metrics] * self.params.wants_sets
        if split == "val" or not curves:
            return curves
        return [name for name in SET_ACCURACY.values() if name in (*self.metrics(split), *curves)]

    def evaluate(self, split: str) -> Values:
        """The metrics of that split, and the keys that they read."""
        settings, own = self.params.evaluate, Values(metrics=self.metrics(split))
        for metric in map(METRICS.__getitem__, (*own["metrics"], *self.curve_metrics(split))):
            own |= settings.pick(metric.keys)
            for key, value in settings.pick(metric.reads).items():
                own[key] = value if key == "clip_prefix" else self.by_content(value)
        if settings.retriever:
            own["retriever"] = self.by_content(settings.retriever)
        return own

    def looks_at_images(self, split: str) -> bool:
        keys = ("judge_model", "clip_model", "detector_model", "retriever")
        return any(map(self.evaluate(split).get, keys))

    # Comparisons

    def compared(self, run: str) -> list[str]:
        """The methods that are tried on this run. 'ce+switch' is the switch on the CE model."""
        own, base = self.params.comparisons, self.params.base
        if not base and run.rpartition("-seed")[0] not in (own.models or self.params.models[:1]):
            return []
        methods = [*own.methods, *["ce+switch"] * ("ce" in own.switch_on)]
        return [n for n in methods if not base or n in SAMPLERS]

    def cells(self, method: str) -> dict[str, Values]:
        """Each combination of a method's settings, by the ending of its name."""
        return cells_of(self.only("comparisons", method).get(method, ()))

    def retrained(self, method: str) -> list[str]:
        cells = self.cells(method) if method in OBJECTIVES else {}
        return list(dict.fromkeys(trained_as(method + ending) for ending in cells))

    @cached_property
    def retrainings(self) -> dict[str, Retrain]:
        """By the name of a cell, or of a CE stage that cells share."""
        return dict(self._retrainings())

    def _retrainings(self) -> Iterator[tuple[str, Retrain]]:
        for method in filter(OBJECTIVES.__contains__, self.params.comparisons.methods):
            for ending, cell in self.cells(method).items():
                others = (*_LOOP_KEYS, *OBJECTIVES[method].sampling[1:])
                settings = {key: cell[key] for key in cell if key not in others}
                loop = {key: cell[key] for key in cell if key in _LOOP_KEYS}
                own = Retrain(method=method, settings=settings, loop=loop)
                yield trained_as(method + ending), own
                if first := self.own_ce(own):
                    read = {key: settings[key] for key in OBJECTIVES[method].pretraining[1:]}
                    yield first, Retrain(method=method, settings=read)

    @staticmethod
    def own_ce(cell: Retrain) -> str | None:
        """The name of the CE stage that it starts from, if that is not the study's."""
        if not (pretraining := OBJECTIVES[cell.method].pretraining):
            return None
        (ending,) = cells_of([{key: [cell.settings[key]] for key in pretraining[1:]}])
        return f"{cell.method}{ending}-ce"

    def starts_anew(self, job: Any) -> bool:
        """With the keys of `ce`. Any other cell starts from a CE model, with those of `rl`."""
        cell = self.retrainings[job.cell]
        declared = OBJECTIVES[cell.method]
        return cell.loop is None or bool(declared.architecture and not declared.pretraining)

    def needs(self, cell: str) -> tuple[str, ...]:
        return OBJECTIVES[self.retrainings[cell].method].needs

    def retraining_epochs(self, job: Any) -> int:
        section = self.ce(job) if self.starts_anew(job) else self.rl(job)
        return int((section | (self.retrainings[job.cell].loop or {}))["epochs"])

    @staticmethod
    def bases(method: str) -> list[str]:
        """Which of the CE and the RL model a comparison decodes with."""
        if method in SAMPLERS:
            return ["rl"] if SAMPLERS[method].single else ["ce", "rl"]
        return [] if method in OBJECTIVES else ["ce"]

    def has_switch(self, method: str) -> bool:
        return method.removesuffix("+switch") in self.params.comparisons.switch_on

    def compare(self, job: Any) -> Values:
        method, settings = job.method, self.params.comparisons
        if method == "ce+switch":
            return {"switch_on": "ce", "rule": "r_at_1"}
        declared = comparisons()[method]
        # A result's settings name the models that it was trained with.
        aids: dict[str, Values] = {
            "listener": {"reward_model": "listener"},
            "similar_images": {"similarity_model": "listener"},
            "entailment": {"nli_model": self.by_content(settings.nli_model)},
            "reward_model": {"reward_model": self.by_content(settings.reward_model)},
        }
        used = {key: value for need in declared.needs for key, value in aids[need].items()}
        return {
            "method" if method in OBJECTIVES else "sampler": method,
            "cells": [(ending, cell | used) for ending, cell in self.cells(method).items()],
            **({"switch_on": method} if self.has_switch(method) else {}),
            "rule": declared.select,
        }
