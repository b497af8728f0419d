"""The jobs of one model and seed. Each covers the whole grid, as a start takes seconds."""

from collections.abc import Mapping, Sequence
from typing import Any

from capswitch.decoding import DECODERS
from capswitch.models import ARCHITECTURES
from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.job import Job
from capswitch.pipeline.scoring_jobs import Scoring
from capswitch.pipeline.source_code import keyword_defaults
from capswitch.switch import TUNINGS
from capswitch.training import OBJECTIVES

# No length penalty: the length has its own term in the choice.
_RERANKING_KEYS = {"max_steps", "suppress_unknown", "ban_bad_endings"}


class Run:
    def __init__(self, graph: Graph, inputs: Mapping[str, Input], model: str, seed: int) -> None:
        self.graph, self.inputs, self.model, self.seed = graph, inputs, model, seed
        self.params = graph.params
        self.name = f"{model}-seed{seed}"
        self.body = ARCHITECTURES[model]
        self.tunings = [TUNINGS[name] for name in self.params.finetune.methods]

    def add_jobs(self, scoring: Mapping[str, Scoring]) -> None:
        params = self.params
        models = self._train()
        decoder = DECODERS[params.decode.decoder]
        read = {"decoder", "batch_size", *keyword_defaults(decoder)}
        decoding = {"decode": params.decode.model_dump(include=read)}
        code = (decoder, self.body, *self.tunings)

        captions = self._add("decode_val", "decode:decode", decoding, *code, **models)
        scores = self._score("score_val", scoring["val"], captions)
        choosing = decoding | {"select": params.select.model_dump(include={"min_cider_share"})}
        reranking, heard = self._dial(choosing, scoring["val"], code, models, captions, scores)
        if reranking:
            choosing = choosing | reranking | {"select": params.select.model_dump()}
        chosen = self._add(
            "decode_test", "choose:decode_chosen", choosing, *code, **models, **heard, val=scores
        )
        self._score("score_test", scoring["test"], chosen)
        selection = (chosen, "selection.json")
        used: dict[str, Input] = {**models, **heard, "selection": selection}
        self._add("export", "export:export", decoding | reranking, *code, **used)
        if params.report.enabled:
            own = {"report": params.report.model_dump(include={"sampled_images"})}
            own["decode"] = {"max_steps": params.decode.max_steps}
            self._add("diagnosis", "diagnosis:diagnose", own, *code, **models, selection=selection)

    def _dial(
        self,
        choosing: Mapping[str, Any],
        scoring: Scoring,
        code: Sequence[str],
        models: Mapping[str, Job],
        captions: Job,
        scores: Job,
    ) -> tuple[dict[str, Any], dict[str, Job]]:
        """Return the parameters and inputs that `reranked` adds to later jobs, if it is wanted."""
        rerank, reranking, heard = self.params.rerank, {}, {}
        if rerank.enabled:
            beam = self.params.decode.model_dump(include=_RERANKING_KEYS)
            reranking["rerank"] = rerank.model_dump(exclude={"enabled"}) | {"decode": beam}
            heard["listener"] = self.graph.jobs["listener"]
        elif not self.params.dial.detail:
            return {}, {}
        own = {**choosing, **scoring.params, **reranking, "dial": self.params.dial.model_dump()}
        needs = {**scoring.needs, **models, **heard, "captions": captions, "val": scores}
        swept = self._add("dial", "dial:sweep", own, *code, *scoring.code, **needs)
        return reranking, heard and heard | {"dial": swept}

    def _train(self) -> dict[str, Job]:
        params, model = self.params, self.model
        shared = self.graph.precision | self.graph.words
        models = {}
        if params.base:
            base = {"base": self.graph.by_content(params.base)}
            rl = self._add("rl", "own_base:adopt", base, self.body)
        else:
            sizes = {"architectures": {model: params.architectures.model_dump()[model]}}
            own = shared | sizes | {"ce": params.ce.for_model(model)}
            ce = models["ce"] = self._add("ce", "train:train", own, OBJECTIVES["ce"], self.body)
            own = shared | {"rl": params.rl.for_model(model)}
            rl = self._add("rl", "train:train", own, OBJECTIVES["rl"], self.body, start=ce)
        own = shared | {"finetune": params.finetune.model_dump()}
        grid = self._add("finetune", "finetune:finetune", own, self.body, *self.tunings, rl=rl)
        return models | {"rl": rl, "finetune": grid}

    def _score(self, stage: str, scoring: Scoring, captions: Job) -> Job:
        own, needs, code = scoring
        return self._add(stage, "score:score", own, *code, **needs, captions=captions)

    def _add(
        self, stage: str, step: str, own: Mapping[str, Any], *uses: str, **needs: Input
    ) -> Job:
        own = {"model": self.model, "seed": self.seed, **own}
        return self.graph.add(stage, step, own, {**self.inputs, **needs}, uses=uses, name=self.name)
