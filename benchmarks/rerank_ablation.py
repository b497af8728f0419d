"""What each part of `reranked` adds, and what `distilled` keeps, on validation.

Run it in a finished study, with nothing else running. R@1 comes from the retriever of a second
study, which has another backbone and has run `snakemake --until retriever`.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from capswitch.core.cpu_tuning.packing import fixed_weights
from capswitch.data.batches import Split
from capswitch.data.features.store import FeatureStore
from capswitch.decoding.captions import caption_split
from capswitch.decoding.rerank import propose
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.scoring import score_systems
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.captioner import Captioner
from capswitch.models.matching.retriever import Listener, Retriever
from capswitch.pipeline.launcher import read_plan
from capswitch.report.formats import Cell, Table, markdown
from capswitch.stages import STAGES
from capswitch.stages.shared.generate import images_at_once, search_of
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import read_scores, read_selection
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.variants import chosen_variants
from capswitch.switch.bundle import dial
from capswitch.switch.selection import DISTILLED, RERANKED

_WIDER = 60


def decoders(inputs: Inputs, split: Split) -> dict[str, Callable[[], list[str]]]:
    task = inputs.task
    systems = {variant.description["method"]: variant for variant in chosen_variants(inputs)}
    params = STAGES["export"].params(task)
    decode = params.decode
    name = read_selection(task.folder("selection"))["chosen"][RERANKED]
    settings = read_scores(task.folder("dial"))[name]["system"]["settings"]
    rl, switch = systems["rl"], systems["wft_bp"]
    no_stutter = params.rerank.no_stutter
    turned = rl._replace(
        model=rl.model.without_stutters(no_stutter),
        classifier=dial(rl.classifier, switch.classifier, settings["detail"]),
    )
    listener = inputs.model(Listener, "listener")

    def plain(system: Any) -> list[str]:
        search = search_of(decode, system.classifier)
        return caption_split(system.model, split, search, decode.batch_size)

    def reranked(system: Any, weights: dict[str, float], **changed: Any) -> list[str]:
        options = params.rerank.options | changed
        size = images_at_once(decode.batch_size, options["beam_size"])
        model = system.model.without_stutters(no_stutter)
        with fixed_weights():
            batches = (
                propose(model, listener, regions, system.classifier, **options)
                for regions in split.in_order(size)
            )
            return [group[0] for batch in batches for group in batch.best(settings | weights)]

    found = {
        "rl": partial(plain, rl),
        "wft_bp": partial(plain, switch),
        "the dial": partial(plain, turned),
        "+ wide beam, length": partial(reranked, turned, {"listener_weight": 0}, guidance=0),
        "+ listener": partial(reranked, turned, {}, guidance=0),
        "+ guidance": partial(reranked, turned, {}),
        f"beam {_WIDER}, no guidance": partial(reranked, turned, {}, guidance=0, beam_size=_WIDER),
        "ce, reranked": partial(reranked, systems["ce"], {}),
    }
    if task.has(DISTILLED):
        student = inputs.model(Captioner, DISTILLED).without_stutters(no_stutter)
        found[DISTILLED] = partial(plain, rl._replace(model=student, classifier=student.classifier))
    return found


def timed(work: Callable[[], list[str]]) -> tuple[list[str], float]:
    """Quick work is repeated, and the median counts."""
    seconds: list[float] = []
    while sum(seconds) < 3:
        start, captions = time.perf_counter(), work()
        seconds.append(time.perf_counter() - start)
    return captions, median(seconds)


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
        found = {name: timed(work) for name, work in decoders(inputs, split).items()}
        systems = {name: System(captions, captions) for name, (captions, _) in found.items()}
        scored = score_systems(evaluation, ["surface", "cider", "retrieval"], systems).columns
        for name, columns in scored.items():
            values = [columns[key].value for key in ("length", "cider", "r_at_1", "r_at_5")]
            measured[name].append([*values, found[name][1], found[name][1] / found["rl"][1]])
    lines = [
        [Cell(name), *(Cell(f"{fmean(column):.2f}") for column in zip(*runs, strict=True))]
        for name, runs in measured.items()
    ]
    headings = ["Decoding", "Length", "CIDEr", "R@1", "R@5", "Seconds", "Over rl's"]
    print(markdown(Table("", "Validation split, mean over runs.", headings, lines, labels=1)))


if __name__ == "__main__":
    main()
