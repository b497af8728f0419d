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

from capswitch.core.registry import DECODERS
from capswitch.data.batches import Split
from capswitch.data.features.store import FeatureStore
from capswitch.decoding.captions import caption_split
from capswitch.decoding.rerank import Candidates, propose
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.matching.retriever import Listener, Retriever
from capswitch.pipeline.launcher import read_plan
from capswitch.report.formats import Cell, Table, markdown
from capswitch.stages.shared.generate import images_at_once
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import read_scores, read_selection
from capswitch.stages.shared.systems import chosen_systems
from capswitch.stages.shared.task import Task
from capswitch.switch.bundle import dial
from capswitch.switch.selection import RERANKED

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
    name = read_selection(task.folder("selection"))["chosen"][RERANKED]
    settings = read_scores(task.folder("dial"))[name]["system"]["settings"]
    turned = dial(systems["rl"].classifier, systems["wft_bp"].classifier, settings["detail"])
    systems["dial"] = systems["rl"]._replace(classifier=turned)
    steps = {
        "wide beam": {"length_weight": 0, "listener_weight": 0},
        "+ length": settings | {"listener_weight": 0},
        "+ listener": settings,
    }
    decode = task.params.decode
    search, usual, batch_size = DECODERS.load(decode.decoder), decode.options, decode.batch_size
    for method, (_, _, model, classifier) in systems.items():
        start = time.perf_counter()
        captions = caption_split(
            model, split, partial(search, classifier=classifier, **usual), batch_size
        )
        yield method, "beam", captions, time.perf_counter() - start

        listener = TimedListener(inputs.model(Listener, "listener"))
        start, options = time.perf_counter(), task.params.rerank.options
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
    plan, other = read_plan(), arguments.other / "results"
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
