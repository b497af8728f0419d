"""Stage `report`: gather what the page shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from capswitch.config import schema
from capswitch.config.job_params import (
    part_of,
)
from capswitch.config.locations import data_name
from capswitch.config.schema import Section
from capswitch.core.files import (
    read_document,
)
from capswitch.core.registry import (
    trained_as,
)
from capswitch.core.run_id import RunId
from capswitch.data.corpus import Corpus
from capswitch.stages.shared.cautions import read_cautions
from capswitch.stages.shared.comparisons import SWITCH_ON_CE
from capswitch.stages.shared.outputs import (
    DECODE_SECONDS,
    GRID,
    read_captions,
    read_scores,
    read_selection,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Finished, Task

VERSION = None  # it is cheap, and follows any change to capswitch
_KEYS_OF_ONE_JOB = ("model", "seed", "method", "compare", "retrain")  # and not of the study
_METHOD_STAGES = ("retrain", "aids", "listener")  # their time counts towards a method's


class Presentation(Section):
    table: schema.Table
    examples: list[str | int]


class Params(Section):
    runs: list[str]
    data_name: str
    report: Presentation
    comparisons: dict[str, Any]  # the page prints them with the other parameters


def select(study: Study) -> Params:
    section = study.params.comparisons
    printed_keys = {"methods", "switch_on", *section.methods}
    printed = section.model_dump(include=printed_keys, exclude_none=True)
    for model in study.sources.models:
        keys = section.per_model.get(model, {})
        if own := {method: keys[method] for method in section.methods if method in keys}:
            printed.setdefault("per_model", {})[model] = own
    return Params(
        runs=study.runs,
        data_name=data_name(study.params.data.name, study.params.data.path),
        report=part_of(study.params.report, Presentation),
        comparisons=printed,
    )


def run(params: Params, task: Task) -> None:
    """Read the summary, test captions and job records into `ReportData`, and write the report."""
    import pandas as pd

    from capswitch.report.page import write_report
    from capswitch.report.report_data import JobRecord, ReportData, TableOptions
    from capswitch.stages.shared.test_results import tested_rows, validation_points

    summary = task.folder("summary")
    corpus = Corpus.load(task.file("corpus"))
    test = corpus.split("test")
    ids = [example.id for example in test]
    chosen, captions, sets = {}, {}, {}
    for run in params.runs:
        folder = task.folders("captions")[run]
        chosen[run] = read_selection(folder)["chosen"]
        systems = {method: read_captions(folder, cell, ids) for method, cell in chosen[run].items()}
        captions[run] = {
            method: system.captions for method, system in systems.items() if system.captions
        }
        sets[run] = {method: system.sets for method, system in systems.items() if system.sets}
    compared = set()
    for folder in task.folders("compared").values():
        compared |= {entry["system"]["method"] for entry in read_scores(folder).values()}
    table, examples = params.report.table, params.report.examples
    data = ReportData(
        data_name=params.data_name,
        table_options=TableOptions(table.columns, table.rows, table.labels, [*map(str, examples)]),
        summary=pd.read_csv(summary / "summary.csv"),
        estimates=pd.read_csv(summary / "estimates.csv"),
        curves={name: pd.read_csv(summary / f"{name}_validation.csv") for name in ("ce", "rl")},
        dial=pd.read_csv(summary / "dial.csv"),
        rows=list(tested_rows(task, params.runs)),
        points=list(validation_points(task, params.runs)),
        claims=pd.read_csv(summary / "claims.csv"),
        correlations=pd.read_csv(summary / "correlations.csv"),
        beside=pd.read_csv(summary / "beside.csv"),
        compared=compared,
        costs=_mean_over_seeds(chosen, partial(_training_seconds, task.history)),
        decoding=_mean_over_seeds(chosen, partial(_decoding_seconds, task.history)),
        test=test,
        sizes=Counter(example.split for example in corpus.examples),
        pictures=task.pictures(ids),
        captions=captions,
        sets=sets,
        word_counts={
            run: read_document(folder / "word_counts.json", "word counts")
            for run, folder in task.folders("word_counts").items()
        },
        cautions=[caution.text for caution in read_cautions(summary)],
        jobs=[
            JobRecord(job.stage, job_id, job.fingerprint, notes)
            for job_id, (job, notes) in task.history.items()
        ],
        params=_study_parameters(task, params.runs),
    )
    write_report(data, task.out)


def _study_parameters(task: Task, runs: Sequence[str]) -> dict[str, Any]:
    """Return the parameters by dotted key. One that differs by model has a value for each."""
    lineages = {
        RunId.parse(run).model: task.history[f"score_test/{run}"].job.lineage for run in runs
    }
    parameters = {}
    for key, value in task.job.lineage.items():
        if key.partition(".")[0] in _KEYS_OF_ONE_JOB:
            continue
        by_model = {model: lineage[key] for model, lineage in lineages.items() if key in lineage}
        differs = len(set(map(repr, by_model.values()))) > 1
        parameters[key] = by_model if differs else value
    return parameters


def _mean_over_seeds(
    chosen: Mapping[str, Mapping[str, str]], seconds_of: Callable[[str, str, str], float | None]
) -> dict[tuple[str, str], float]:
    """Return the mean of `seconds_of(run, method, cell)`, by model and method."""
    times = defaultdict(list)
    for run, cells in chosen.items():
        for method, cell in cells.items():
            if (seconds := seconds_of(run, method, cell)) is not None:
                times[RunId.parse(run).model, method].append(seconds)
    return {key: fmean(values) for key, values in times.items()}


def _decoding_seconds(
    history: Mapping[str, Finished], run: str, method: str, cell: str
) -> float | None:
    """Return the time that the cell took to caption the test images, if a job noted it."""
    for job, notes in history.values():
        is_of_run = f"{job.name}-".startswith(f"{run}-")
        seconds: float | None = notes.get(DECODE_SECONDS, {}).get(cell)
        if is_of_run and seconds:
            return seconds
    return None


def _training_seconds(
    history: Mapping[str, Finished], run: str, method: str, cell: str
) -> float | None:
    """Return the time that the cell took to train from its base, or None if it did not train."""
    if method == "rl":
        return _seconds_with_aids(history, f"rl/{run}") if f"ce/{run}" in history else None
    if method == "reranked":
        return _seconds_with_aids(history, "listener")
    if method == "distilled":
        distilling = history[f"distil/{run}"].notes["training_seconds"]
        return float(distilling) + _seconds_with_aids(history, "listener")
    if (retraining := f"retrain/{run}-{trained_as(cell)}") in history:
        return _seconds_with_aids(history, retraining)
    if "-lr" not in cell:
        return None
    return _seconds_per_grid_cell(history, run, base=method.rpartition("+")[0])


def _seconds_per_grid_cell(history: Mapping[str, Finished], run: str, base: str) -> float:
    """Return a trained cell's share of its grid's time. `base` is empty for the RL model's."""
    if base:
        job, notes = history[f"compare/{run}-{SWITCH_ON_CE if base == 'ce' else base}"]
        folder = job.folder / GRID
    else:
        job, notes = history[f"finetune/{run}"]
        folder = job.folder
    cells = read_document(folder / "grid.json", "grid")["cells"].values()
    return float(notes["grid_seconds"]) / sum("lr" in cell["settings"] for cell in cells)


def _seconds_with_aids(history: Mapping[str, Finished], job_id: str) -> float:
    """Return the job's time, with that of the earlier jobs that only its method needs."""
    counted, waiting = set(), [job_id]
    while waiting:
        current = waiting.pop()
        counted.add(current)
        for need in history[current].job.needs:
            if need in history and history[need].job.stage in _METHOD_STAGES:
                waiting.append(need)
    return float(sum(history[counted_id].notes["seconds"] for counted_id in counted))
