"""Stage `report`: gather what the page shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean

import pandas as pd

from capswitch.core.files import read_document
from capswitch.core.registry import trained_as
from capswitch.data.corpus import Corpus
from capswitch.report.page import write_report
from capswitch.report.report_data import ReportData, Wishes, Work
from capswitch.stages.shared.cautions import read_cautions
from capswitch.stages.shared.outputs import (
    DECODE_SECONDS,
    GRID,
    read_captions,
    read_scores,
    read_selection,
)
from capswitch.stages.shared.task import Finished, Task
from capswitch.stages.shared.test_results import tested_rows, validation_points

_OF_ONE_JOB = ("model", "seed", "method", "compare", "retrain")
_OWN_WORK = ("retrain", "aids", "listener")


def run(task: Task) -> None:
    runs, summary, lineage = task.params.runs, task.folder("summary"), task.job.lineage
    corpus = Corpus.load(task.file("corpus"))
    test = corpus.split("test")
    ids = [example.id for example in test]
    decoded, chosen, compared = {}, {}, set()
    for run in runs:
        folder = task.folders("captions")[run]
        chosen[run] = read_selection(folder)["chosen"]
        decoded[run] = {
            method: read_captions(folder, name, ids) for method, name in chosen[run].items()
        }
    for folder in task.folders("compared").values():
        compared |= {each["system"]["method"] for each in read_scores(folder).values()}
    table, examples = task.params.report.table, task.params.report.examples
    data = ReportData(
        data_name=task.params.data_name,
        wishes=Wishes(table.columns, table.rows, table.labels, [*map(str, examples)]),
        summary=pd.read_csv(summary / "summary.csv"),
        estimates=pd.read_csv(summary / "estimates.csv"),
        curves={name: pd.read_csv(summary / f"{name}_validation.csv") for name in ("ce", "rl")},
        dial=pd.read_csv(summary / "dial.csv"),
        rows=list(tested_rows(task)),
        points=list(validation_points(task)),
        claims=pd.read_csv(summary / "claims.csv"),
        correlations=pd.read_csv(summary / "correlations.csv"),
        compared=compared,
        costs=_over_seeds(chosen, partial(_training_seconds, task.history)),
        decoding=_over_seeds(chosen, partial(_decoding_seconds, task.history)),
        test=test,
        sizes=Counter(example.split for example in corpus.examples),
        pictures=task.pictures(ids),
        captions={r: {n: s.captions for n, s in decoded[r].items() if s.captions} for r in runs},
        sets={run: {n: s.sets for n, s in decoded[run].items() if s.sets} for run in runs},
        word_counts={
            run: read_document(folder / "word_counts.json", "word counts")
            for run, folder in task.folders("word_counts").items()
        },
        cautions=[caution.text for caution in read_cautions(summary)],
        work=[Work(r.job.stage, n, r.job.fingerprint, r.notes) for n, r in task.history.items()],
        params={
            key: value for key, value in lineage.items() if key.partition(".")[0] not in _OF_ONE_JOB
        },
    )
    write_report(data, task.out)


def _over_seeds(
    chosen: Mapping[str, Mapping[str, str]], seconds_of: Callable[[str, str, str], float | None]
) -> dict[tuple[str, str], float]:
    """The mean, by model and method. `chosen` has each run's cells by method."""
    found = defaultdict(list)
    for run, cells in chosen.items():
        for method, name in cells.items():
            if (seconds := seconds_of(run, method, name)) is not None:
                found[run.rpartition("-seed")[0], method].append(seconds)
    return {key: fmean(values) for key, values in found.items()}


def _decoding_seconds(history: Mapping[str, Finished], run: str, _: str, name: str) -> float | None:
    own = (notes for job, notes in history.values() if f"{job.name}-".startswith(f"{run}-"))
    return next(filter(None, (notes.get(DECODE_SECONDS, {}).get(name) for notes in own)), None)


def _training_seconds(
    history: Mapping[str, Finished], run: str, method: str, name: str
) -> float | None:
    if method == "rl":
        return _with_own_inputs(history, f"rl/{run}") if f"ce/{run}" in history else None
    if method == "reranked":
        return _with_own_inputs(history, "listener")
    if method == "distilled":
        own = history[f"distil/{run}"].notes["training_seconds"]
        return float(own) + _with_own_inputs(history, "listener")
    if (retrained := f"retrain/{run}-{trained_as(name)}") in history:
        return _with_own_inputs(history, retrained)
    if "-lr" not in name:
        return None
    base = method.rpartition("+")[0]
    job = f"compare/{run}-{base}{'+switch' * (base == 'ce')}" if base else f"finetune/{run}"
    folder = history[job].job.folder / (GRID if base else "")
    cells = read_document(folder / "grid.json", "grid")["cells"].values()
    return float(history[job].notes["grid_seconds"]) / sum("lr" in n["settings"] for n in cells)


def _with_own_inputs(history: Mapping[str, Finished], job: str) -> float:
    counted, waiting = set(), [job]
    while waiting:
        counted.add(each := waiting.pop())
        needs = history[each].job.needs
        waiting += (n for n in needs if n in history and history[n].job.stage in _OWN_WORK)
    return float(sum(history[each].notes["seconds"] for each in counted))
