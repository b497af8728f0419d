"""Stage `dial`: on validation, turn the switch by degrees, and try each setting of `reranked`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from capswitch.metrics.evaluation import System
from capswitch.models.classifier import Classifier
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import read_scores
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.measures import evaluation_of
from capswitch.pipeline.steps.reranking import rerank_split
from capswitch.pipeline.steps.said import read_said, write_said
from capswitch.pipeline.steps.score import write_scores
from capswitch.pipeline.steps.speaking import speak
from capswitch.pipeline.steps.systems import all_systems
from capswitch.progress import progress_bar
from capswitch.switch.bundle import dial
from capswitch.switch.selection import RERANKED, choose_cells, main_switch

Tried = tuple[str, dict[str, Any], System]  # method, settings, captions


class _Sweep:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.params = inputs, inputs.task.params
        scored = read_scores(inputs.task.input("val"))
        floor = self.params["select"]["min_cider_share"] * scored["rl"]["scores"]["cider"]
        chosen = choose_cells(scored, floor)
        name = chosen[main_switch(list(chosen))]
        self.switch = next(each for each in all_systems(inputs) if each.name == name)
        self.split = inputs.split("val", self.switch.model)

    def at(self, detail: float) -> Classifier:
        return dial(self.switch.model.classifier, self.switch.classifier, detail)

    def plain(self, detail: float) -> Iterator[Tried]:
        turned = self.switch._replace(classifier=self.at(detail))
        yield "dial", {"detail": detail}, speak(self.inputs, turned, "val")

    def reranked(self, detail: float) -> Iterator[Tried]:
        """One search serves every weighting."""
        axes = {key: self.params["rerank"][key] for key in ("length_weight", "listener_weight")}
        grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        results = rerank_split(self.inputs, self.switch.model, self.at(detail), self.split, grid)
        for weights, said in zip(grid, results, strict=True):
            yield RERANKED, {"detail": detail, **weights}, said


def sweep(task: Task) -> None:
    inputs = Inputs(task)
    run, evaluation = _Sweep(inputs), evaluation_of(inputs, "val")
    searches = [run.plain(detail) for detail in task.params["dial"]["detail"]]
    searches += map(run.reranked, task.params.get("rerank", {}).get("detail", ()))
    systems, descriptions, base = {}, {}, read_said(task.input("captions"), "rl", evaluation.ids)
    with progress_bar(task.job.id, len(searches), unit="search") as bar:
        for search in searches:
            for method, settings, said in search:
                name = "-".join([method, *(f"{key}{value}" for key, value in settings.items())])
                write_said(task.out, name, evaluation.ids, said)
                systems[name] = replace(said, base=base)
                descriptions[name] = {
                    "method": method,
                    "base": "rl",
                    "settings": run.switch.description["settings"] | settings,
                    "decoder": task.params["decode"]["decoder"] if method == "dial" else "beam",
                }
            bar.update()
    write_scores(task, evaluation, systems, descriptions)
