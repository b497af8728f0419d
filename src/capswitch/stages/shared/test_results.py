"""A study's test rows and validation cells, with the statistics of each image."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from capswitch.core.files import read_document
from capswitch.core.registry import OBJECTIVES, comparisons
from capswitch.metrics.columns import Column, Columns
from capswitch.report.curves import Point
from capswitch.report.estimates import Row
from capswitch.stages.shared.outputs import SCORES, STATISTICS, read_scores
from capswitch.stages.shared.task import Task


def tested_rows(task: Task) -> Iterator[Row]:
    """Each run's methods, then the Human row, then the points of the human curve."""
    curve: dict[str, Any] = {}
    for run in (*task.params.runs, "human"):
        folder = task.folders("test_scores")[run]
        model, _, seed = run.rpartition("-seed")
        statistics = read_document(folder / STATISTICS, "statistics")
        curve = curve or statistics.get("human_curve", {})
        for name, each in read_scores(folder).items():
            columns = _columns(statistics["systems"][name])
            method, base = each["system"]["method"], each["system"]["base"]
            yield Row(model or "human", int(seed) if model else 0, method, base, columns)
    yield from (Row("human", 0, point, None, _columns(curve[point])) for point in curve)


def of_run(task: Task, role: str, run: str) -> list[Path]:
    return [n for name, n in task.folders(role).items() if f"{name}-".startswith(f"{run}-")]


def validated(task: Task, run: str) -> list[Path]:
    """The folders with the run's validation scores."""
    roles = ("val_scores", "dial", "distilled", "compared")
    return [folder for role in roles for folder in of_run(task, role, run)]


def validation_points(task: Task) -> Iterator[Point]:
    """The cells that have sets, and the human curve."""
    for run in task.params.runs:
        model, tested = run.rpartition("-seed")[0], read_scores(task.folders("test_scores")[run])
        for folder in validated(task, run):
            statistics = read_document(folder / STATISTICS, "statistics")["systems"]
            for name, each in read_scores(folder).items():
                method, settings = each["system"]["method"], each["system"]["settings"]
                if "set_cider" in each["scores"]:
                    like_rl = not settings.keys() & {"lr", "epochs"} and method in OBJECTIVES
                    place = (
                        model,
                        method,
                        settings,
                        _axis(method),
                        like_rl or method == "dial",
                    )
                    yield Point(*place, name in tested, each["scores"], _columns(statistics[name]))
        people = read_document(task.folders("val_scores")[run] / SCORES, "scores")["human_curve"]
        for dropped, scores in enumerate(people.values()):
            yield Point(model, "human", {"dropped": dropped}, "dropped", False, False, scores, {})


def _axis(method: str) -> str | None:
    """A method for diversity has a curve along its first key."""
    declared = comparisons().get(method.rpartition("+")[2])
    if declared and declared.select == "human_curve":
        return next(iter(declared.keys), None)
    return "detail" if method == "dial" else None


def _columns(stored: Mapping[str, Any]) -> Columns:
    return {key: Column.from_dict(each) for key, each in stored.items()}
