"""A study's test rows, with the statistics of each image."""

from collections.abc import Iterator

from capswitch.files import read_document
from capswitch.metrics.columns import Column
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import STATISTICS, read_scores
from capswitch.report.estimates import Row


def tested_rows(task: Task) -> Iterator[Row]:
    """Each run's methods, then the Human row."""
    for run in (*task.params["runs"], "human"):
        folder = task.input(f"score_test/{run}")
        model, _, seed = run.rpartition("-seed")
        statistics = read_document(folder / STATISTICS, "statistics")["systems"]
        for name, each in read_scores(folder).items():
            columns = {key: Column.from_dict(stored) for key, stored in statistics[name].items()}
            method, base = each["system"]["method"], each["system"]["base"]
            yield Row(model or "human", int(seed) if model else 0, method, base, columns)
