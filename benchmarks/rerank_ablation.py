"""What the dial, the wide beam, the length term and the listener each add, on validation.

Run it in a finished study, with nothing else running. R@1 comes from the retriever of a second
study, which has another backbone and has run `snakemake --until retriever`.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

from capswitch.data.batches import Split
from capswitch.data.feature_store import FeatureStore
from capswitch.decoding import DECODERS
from capswitch.decoding.captions import caption_split
from capswitch.decoding.rerank import Candidates, propose
from capswitch.files import read_document
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.listener import Listener
from capswitch.models.retriever import Retriever
from capswitch.pipeline.job import Task
from capswitch.pipeline.params import load_params
from capswitch.pipeline.plan import Plan
from capswitch.pipeline.results import read_scores
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.reranking import beam_options, images_at_once
from capswitch.pipeline.steps.systems import chosen_systems
from capswitch.report.formats import Cell, Table, markdown
from capswitch.switch.bundle import dial
from capswitch.switch.selection import RERANKED
from capswitch.tables import resolve

Row = tuple[str, str, list[str], float]  # classifier, decoding, captions, seconds


class TimedListener:
    def __init__(self, listener: Listener) -> None:
        self.listener, self.seconds = listener, 0.0

    def __getattr__(self, name: str) -> object:
        def timed(*arguments: object) -> object:
            start = time.perf_counter()
            result = getattr(self.listener, name)(*arguments)
            self.seconds += time.perf_counter() - start
            return result

        return timed


def rows(inputs: Inputs, split: Split) -> Iterator[Row]:
    task, systems = inputs.task, chosen_systems(inputs)
    name = read_document(task.input("selection"), "selection")["chosen"][RERANKED]
    settings = read_scores(task.input("dial"))[name]["system"]["settings"]
    turned = dial(systems["rl"].classifier, systems["wft_bp"].classifier, settings["detail"])
    systems["dial"] = systems["rl"]._replace(classifier=turned)
    steps = {
        "wide beam": {"length_weight": 0, "listener_weight": 0},
        "+ length": settings | {"listener_weight": 0},
        "+ listener": settings,
    }
    usual = dict(task.params["decode"])
    search, batch_size = resolve(DECODERS, usual.pop("decoder")), usual.pop("batch_size")
    for method, (_, _, model, classifier) in systems.items():
        start = time.perf_counter()
        captions = caption_split(
            model, split, partial(search, classifier=classifier, **usual), batch_size
        )
        yield method, "beam", captions, time.perf_counter() - start

        listener = TimedListener(inputs.model(Listener, "listener"))
        start, options = time.perf_counter(), beam_options(task.params)
        batches: list[Candidates] = [
            propose(model, listener, regions, classifier, **options)  # type: ignore[arg-type]
            for regions in split.in_order(images_at_once(batch_size, options["beam_size"]))
        ]
        seconds = time.perf_counter() - start
        for step, weights in steps.items():
            captions = [group[0] for batch in batches for group in batch.best(weights)]
            unused = 0 if weights["listener_weight"] else listener.seconds
            yield method, step, captions, seconds - unused


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the second study")
    parser.add_argument("--run", action="append", help="such as att2in-seed0; default: all")
    arguments = parser.parse_args()
    plan, other = Plan(load_params()), arguments.other / "results"
    measured = defaultdict(list)
    for run in arguments.run or plan.jobs["summary"].params["runs"]:
        job = plan.jobs[f"export/{run}"]
        inputs = Inputs(Task(job, plan.context, job.folder))
        retriever = Retriever.load(other / "retriever", inputs.device)
        store = FeatureStore(other / "features" / "features.h5")
        split = inputs.split("val", retriever)
        evaluation = Evaluation(
            split.examples,
            retriever=("other", TrainedRetriever(retriever, store, inputs.device)),
        )
        found = list(rows(inputs, split))
        systems = {str(n): System(row[2], row[2]) for n, row in enumerate(found)}
        scored = score_systems(evaluation, ["surface", "cider", "retrieval"], systems).columns
        for (method, step, _, seconds), columns in zip(found, scored.values(), strict=True):
            values = [columns[key].value for key in ("length", "cider", "r_at_1", "r_at_5")]
            measured[method, step].append([*values, seconds])
    lines = [
        [*map(Cell, key), *(Cell(f"{fmean(column):.1f}") for column in zip(*runs, strict=True))]
        for key, runs in measured.items()
    ]
    headings = ["Classifier", "Decoding", "Length", "CIDEr", "R@1", "R@5", "Seconds"]
    print(markdown(Table("", "Validation split, mean over runs.", headings, lines, labels=2)))


if __name__ == "__main__":
    main()
