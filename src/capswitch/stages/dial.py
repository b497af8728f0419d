"""Stage `dial`: on validation, turn the switch by degrees, and try each setting of `reranked`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from capswitch.core.progress import progress_bar
from capswitch.metrics.evaluation import System
from capswitch.models.classifier import Classifier
from capswitch.stages.shared.generate import generate, generate_reranked
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import read_captions, write_captions
from capswitch.stages.shared.scoring import evaluation_of, write_scores
from capswitch.stages.shared.systems import chosen_switch
from capswitch.stages.shared.task import Task
from capswitch.switch.bundle import dial
from capswitch.switch.selection import RERANKED

Tried = tuple[str, dict[str, Any], System]  # method, settings, captions


class _Sweep:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.switch = chosen_switch(inputs)

    def at(self, detail: float) -> Classifier:
        return dial(self.switch.model.classifier, self.switch.classifier, detail)

    def plain(self, detail: float) -> Iterator[Tried]:
        turned = self.switch._replace(classifier=self.at(detail))
        yield "dial", {"detail": detail}, generate(self.inputs, turned, "val")

    def reranked(self, detail: float) -> Iterator[Tried]:
        """One search serves every weighting."""
        assert self.inputs.params.rerank
        axes = self.inputs.params.rerank.pick(["length_weight", "listener_weight"])
        grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        results = generate_reranked(self.inputs, self.switch.model, self.at(detail), "val", grid)
        for weights, captions in zip(grid, results, strict=True):
            yield RERANKED, {"detail": detail, **weights}, captions


def run(task: Task) -> None:
    inputs = Inputs(task)
    sweep, evaluation = _Sweep(inputs), evaluation_of(inputs, "val")
    searches = [sweep.plain(detail) for detail in task.params.dial.detail]
    searches += map(sweep.reranked, task.params.rerank.detail if task.params.rerank else ())
    systems, descriptions = {}, {}
    base = read_captions(task.folder("captions"), "rl", evaluation.ids)
    with progress_bar(task.job.id, len(searches), unit="search") as bar:
        for search in searches:
            for method, settings, captions in search:
                name = "-".join([method, *(f"{key}{value}" for key, value in settings.items())])
                write_captions(task.out, name, evaluation.ids, captions)
                systems[name] = replace(captions, base=base)
                descriptions[name] = {
                    "method": method,
                    "base": "rl",
                    "settings": sweep.switch.description["settings"] | settings,
                    "decoder": task.params.decode.decoder if method == "dial" else "beam",
                }
            bar.update()
    write_scores(task, evaluation, systems, descriptions)
