"""What the jobs of one model and seed have in common."""

from collections.abc import Iterable, Mapping
from typing import Any

from capswitch.data import SUBWORDS
from capswitch.decoding import DECODERS
from capswitch.models import ARCHITECTURES, PRETRAINED
from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.job import Job
from capswitch.pipeline.source_code import keyword_defaults
from capswitch.switch import TUNINGS


class Run:
    def __init__(self, graph: Graph, inputs: Mapping[str, Input], model: str, seed: int) -> None:
        self.graph, self.inputs, self.model, self.seed = graph, inputs, model, seed
        self.params = params = graph.params
        self.name = f"{model}-seed{seed}"
        self.body = (ARCHITECTURES | PRETRAINED)[model]
        self.tunings = [TUNINGS[name] for name in params.finetune.methods]
        self.decoder = DECODERS[params.decode.decoder]
        read = {"decoder", "batch_size", *keyword_defaults(self.decoder)}
        self.decoding = {"decode": params.decode.model_dump(include=read)}
        if params.wants_sets:
            self.decoding["diversity"] = {"captions": params.diversity.captions}
        rule = {"select": params.select.model_dump(include={"min_cider_share"})}
        self.choosing = self.decoding | rule

    def training(self, stage: str) -> dict[str, Any]:
        """All that `ce`, `rl` or `finetune` reads."""
        own = self.graph.precision | self.graph.words
        if stage == "finetune":
            axes = {entry: keyword_defaults(entry).keys() for entry in TUNINGS.values()}
            unused = set().union(*axes.values()).difference(*(axes[n] for n in self.tunings))
            return own | {"finetune": self.params.finetune.model_dump(exclude=unused)}
        if stage == "rl":
            return own | {"rl": self.params.rl.for_model(self.model)}
        sizes = {self.model: self.params.architectures.model_dump()[self.model]}
        return own | {"architectures": sizes, "ce": self.params.ce.for_model(self.model)}

    def add(
        self,
        stage: str,
        step: str,
        own: Mapping[str, Any],
        uses: Iterable[str],
        needs: Mapping[str, Input],
        ending: str = "",
    ) -> Job:
        uses = [*uses, *(SUBWORDS.values() if self.model in PRETRAINED else ())]
        own, needs = {"model": self.model, "seed": self.seed, **own}, {**self.inputs, **needs}
        return self.graph.add(stage, step, own, needs, uses=uses, name=self.name + ending)
