"""From parameters to jobs: what each one reads, which code it uses, and what it comes after."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from capswitch.data import BACKBONES, READERS
from capswitch.decoding import DECODERS
from capswitch.metrics import METRICS
from capswitch.models import ARCHITECTURES
from capswitch.pipeline.digests import Digests
from capswitch.pipeline.job import Context, Job, Need, flatten
from capswitch.pipeline.locations import content_digest, find_source
from capswitch.pipeline.schema import Params
from capswitch.pipeline.source_code import code_digests, keyword_defaults
from capswitch.switch import TUNINGS
from capswitch.training import OBJECTIVES

Input = Job | tuple[Job, str]  # a job's outputs, or one of them


class Graph:
    """`settle` may put an earlier version of a job in its place, as pinning does."""

    def __init__(
        self, params: Params, context: Context, digests: Digests, settle: Callable[[Job], Job]
    ) -> None:
        self.params, self.settle = params, settle
        self.jobs: dict[str, Job] = {}  # each after all that it needs
        self.precision = {"precision": params.precision}
        words = {"vocabulary": {"max_words": params.vocabulary.max_words}}
        self.training = self.precision | words
        self.inputs = self._inputs(context, digests)
        self.retriever = self._add(
            "retriever",
            "retriever:train_retriever",
            words | {"retriever": params.retriever.model_dump()},
            self.inputs,
        )
        self.runs = [self._run(model, seed) for model in params.models for seed in params.seed]

    def add_summary(self, pinned: list[str]) -> None:
        stages = ("ce", "rl", "score_val", "decode_test", "score_test")
        needs = {f"{s}/{run}": self.jobs[f"{s}/{run}"] for run in self.runs for s in stages}
        params = {"runs": self.runs, "pinned": pinned}
        self._add("summary", "summary:summarise", params, needs, copies=["summary.csv"])

    def _inputs(self, context: Context, digests: Digests) -> dict[str, Input]:
        settings = self.params.data
        if context.data_path:
            source = find_source(context.data_path, context.image_root)
            step, reader = "own_data:note", source.format
            recipe: dict[str, Any] = {"content": content_digest(source, digests)}
        elif settings.name == "scenes":
            step, reader = "scenes:generate", "karpathy"
            recipe = {"scenes": settings.scenes.model_dump()}
        else:
            step, reader = (
                "download:download",
                "karpathy" if settings.name == "coco" else "flickr8k",
            )
            recipe = {"name": settings.name}
        data = self._add("data", step, {"data": recipe}, {})
        corpus = self._add(
            "corpus",
            "corpus:prepare",
            {"vocabulary": self.params.vocabulary.model_dump(exclude={"max_words"})},
            {"data": data},
            uses=[READERS[reader]],
        )
        extraction = self.params.features.model_dump()
        if Path(context.backbone).is_absolute():
            extraction["backbone"] = f"folder:{digests.of(Path(context.backbone))}"
        features = self._add(
            "features",
            "features:extract",
            self.precision | {"features": extraction},
            {"images": (corpus, "images.json")},
            uses=[BACKBONES.get(context.backbone, BACKBONES["huggingface"])],
        )
        return {
            "corpus": (corpus, "corpus.json"),
            "vocabulary": (corpus, "vocabulary.json"),
            "features": (features, "features.h5"),
        }

    def _run(self, model: str, seed: int) -> str:
        """The jobs of one model and seed. Each covers the whole grid, as a start takes seconds."""
        params, run = self.params, f"{model}-seed{seed}"

        def add(stage: str, step: str, own: Mapping[str, Any], *uses: str, **needs: Input) -> Job:
            own = {"model": model, "seed": seed, **own}
            return self._add(stage, step, own, self.inputs | needs, uses=uses, name=run)

        body = ARCHITECTURES[model]
        sizes = {"architectures": {model: params.architectures.model_dump()[model]}}
        ce_params = self.training | sizes | {"ce": params.ce.for_model(model)}
        ce = add("ce", "train:train", ce_params, OBJECTIVES["ce"], body)
        rl_params = self.training | {"rl": params.rl.for_model(model)}
        rl = add("rl", "train:train", rl_params, OBJECTIVES["rl"], body, start=ce)
        tunings = [TUNINGS[name] for name in params.finetune.methods]
        tuning = self.training | {"finetune": params.finetune.model_dump()}
        grid = add("finetune", "finetune:finetune", tuning, body, *tunings, rl=rl)

        decoder = DECODERS[params.decode.decoder]
        read = {"decoder", "batch_size", *keyword_defaults(decoder)}
        decoding = {"decode": params.decode.model_dump(include=read)}
        code = (decoder, body, *tunings)
        models = {"ce": ce, "rl": rl, "finetune": grid}

        def score(split: str, captions: Job) -> Job:
            needs = {"captions": captions, "retriever": self.retriever}
            return add(f"score_{split}", "score:score", {}, *METRICS.values(), **needs)

        scores = score("val", add("decode_val", "decode:decode", decoding, *code, **models))
        choosing = decoding | {"select": params.select.model_dump()}
        chosen = add("decode_test", "choose:decode_chosen", choosing, *code, **models, val=scores)
        score("test", chosen)
        return run

    def _add(
        self,
        stage: str,
        step: str,
        params: Mapping[str, Any],
        inputs: Mapping[str, Input],
        *,
        uses: Iterable[str] = (),
        name: str = "",
        copies: Iterable[str] = (),
    ) -> Job:
        needs: dict[str, Need] = {}
        lineage: dict[str, Any] = {}
        for role, given in inputs.items():
            before, only = given if isinstance(given, tuple) else (given, None)
            needs[role] = Need(before.id, before.fingerprint, only)
            lineage |= before.lineage
        entries = [f"capswitch.pipeline.steps.{step}", *uses]
        code = code_digests(entries)
        lineage |= flatten(params)
        job = Job(stage, name, entries, dict(params), code, needs, lineage, list(copies))
        self.jobs[job.id] = self.settle(job)
        return self.jobs[job.id]
