"""A study's test rows and validation cells, with the statistics of each image."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capswitch.core.files import read_document
from capswitch.core.registry import OBJECTIVES, comparisons
from capswitch.core.run_id import RunId
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.length_penalty import columns_decided_by_length
from capswitch.report.curves import Point
from capswitch.report.estimates import Row
from capswitch.stages.shared.outputs import (
    SCORES,
    STATISTICS,
    read_captions,
    read_scores,
    read_selection,
    validation_folders,
)
from capswitch.stages.shared.task import HUMAN, Task


def tested_rows(task: Task, runs: Sequence[str]) -> Iterator[Row]:
    """Yield each run's methods, then the Human row, then the points of the human curve."""
    for run in (*runs, HUMAN):
        yield from rows_of_run(task, run)
    folders = (task.folders("test_scores")[run] for run in (*runs, HUMAN))
    curves = (read_document(each / STATISTICS, "statistics").get("human_curve") for each in folders)
    for point, stored in next(filter(None, curves), {}).items():
        yield Row(HUMAN, 0, point, None, _columns(stored))


def rows_of_run(task: Task, run: str) -> Iterator[Row]:
    """Yield a row for each method that was tested in the run."""
    folder = task.folders("test_scores")[run]
    model, seed = (HUMAN, 0) if run == HUMAN else RunId.parse(run)
    statistics = read_document(folder / STATISTICS, "statistics")["systems"]
    for name, entry in read_scores(folder).items():
        columns = _columns(statistics[name])
        yield Row(model, seed, entry["system"]["method"], entry["system"]["base"], columns)


def with_length_cautions(task: Task, row: Row, evaluation: Evaluation) -> Row:
    """Return the row with a caution for each column that CIDEr's length penalty decides."""
    if row.model == HUMAN:
        return row
    folder = task.folders("captions")[str(RunId(row.model, row.seed))]
    cell = read_selection(folder)["chosen"][row.method]
    system = read_captions(folder, cell, evaluation.ids)
    return row._replace(cautions=columns_decided_by_length(evaluation, system))


def validation_points(task: Task, runs: Sequence[str]) -> Iterator[Point]:
    """Yield each run's cells that have sets, and the points of its human curve."""
    for run in runs:
        model = RunId.parse(run).model
        tested = read_scores(task.folders("test_scores")[run])
        for folder in validation_folders(task, run):
            statistics = read_document(folder / STATISTICS, "statistics")["systems"]
            for name, entry in read_scores(folder).items():
                if "set_cider" not in entry["scores"]:
                    continue
                method, settings = entry["system"]["method"], entry["system"]["settings"]
                has_rl_schedule = method in OBJECTIVES and not settings.keys() & {"lr", "epochs"}
                yield Point(
                    model,
                    method,
                    settings,
                    _axis(method),
                    has_rl_schedule or method == "dial",
                    name in tested,
                    entry["scores"],
                    _columns(statistics[name]),
                )
        document = read_document(task.folders("val_scores")[run] / SCORES, "scores")
        for dropped, scores in enumerate(document["human_curve"].values()):
            yield Point(model, HUMAN, {"dropped": dropped}, "dropped", False, False, scores, {})


def _axis(method: str) -> str | None:
    """Return the setting along which the method has a curve: for diversity, its first key."""
    declared = comparisons().get(method.rpartition("+")[2])
    if declared and declared.select == "human_curve":
        return next(iter(declared.keys), None)
    return "detail" if method == "dial" else None


def _columns(stored: Mapping[str, Any]) -> Columns:
    return {key: Column.from_dict(column) for key, column in stored.items()}
