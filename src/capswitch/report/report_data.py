"""All that a report is made from."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from capswitch.core.run_id import RunId
from capswitch.data.corpus import Example
from capswitch.report.curves import Point
from capswitch.report.estimates import Row
from capswitch.report.formats import LENGTH_PENALTY
from capswitch.report.names import method_order
from capswitch.switch.selection import DISTILLED, RERANKED, main_switch


class JobRecord(NamedTuple):
    """A finished job that the report rests on."""

    stage: str
    job: str
    fingerprint: str
    notes: Mapping[str, Any]  # from its record: seconds, device, commit and packages' versions


class TableOptions(NamedTuple):
    """The keys of `report.table`, and `report.examples`. An empty one means the default."""

    columns: Sequence[str]  # names of scores
    rows: Sequence[str]  # a method, or such as 'att2in/rl'
    labels: Mapping[str, str]  # by the name of a score, model, method or row
    examples: Sequence[str]  # ids or files of test images


@dataclass(frozen=True)
class ReportData:
    """A study's results. A run is a model with a seed, and is named like 'att2in-seed0'."""

    data_name: str
    table_options: TableOptions
    summary: pd.DataFrame  # a row for each split, run and cell
    estimates: pd.DataFrame  # test scores over seeds, by model, method and score
    curves: Mapping[str, pd.DataFrame]  # validation CIDEr, by stage
    dial: pd.DataFrame
    rows: Sequence[Row]  # test scores, with each image's statistics
    points: Sequence[Point]  # validation scores of sets
    claims: pd.DataFrame
    correlations: pd.DataFrame
    beside: pd.DataFrame  # our figures beside the published ones; empty unless the data is COCO
    compared: Set[str]  # the methods that `comparisons` and `contrastive` add
    costs: Mapping[tuple[str, str], float]  # seconds of training, by model and method
    decoding: Mapping[tuple[str, str], float]  # likewise, of captioning the test images
    test: Sequence[Example]
    sizes: Mapping[str, int]  # images, by split
    pictures: Mapping[str, Path]  # the test images' files, by id
    captions: Mapping[str, Mapping[str, Sequence[str]]]  # of the test images, by run and method
    sets: Mapping[str, Mapping[str, Sequence[Sequence[str]]]]  # likewise
    word_counts: Mapping[str, Mapping[str, Any]]  # by run
    cautions: Sequence[str]
    jobs: Sequence[JobRecord]
    params: Mapping[str, Any]  # by dotted key

    @property
    def models(self) -> list[str]:
        return list(self.summary["model"].unique())

    @property
    def methods(self) -> list[str]:
        """The methods that have test scores."""
        return list(self.summary[self.summary["split"] == "test"]["method"].unique())

    @property
    def num_seeds(self) -> int:
        return int(self.estimates["seeds"].max())

    def by_method(self, frame: pd.DataFrame) -> list[tuple[tuple[str, str], pd.DataFrame]]:
        """Return the frame grouped by (model, method), in the order of the tables."""
        models = [*self.models, "human"]

        def table_order(group: tuple[tuple[str, str], pd.DataFrame]) -> tuple[int, tuple[int, int]]:
            (model, method), _ = group
            return models.index(model), method_order(method)

        return sorted(frame.groupby(["model", "method"], sort=False), key=table_order)

    def runs_of(self, model: str) -> list[str]:
        """Return the names of the model's runs, one for each seed."""
        return [run for run in self.captions if RunId.parse(run).model == model]

    def has(self, score: str) -> bool:
        """Return whether any method has this score on the test split."""
        return bool((self.estimates["score"] == score).any())

    @property
    def untouched_method(self) -> str | None:
        """The method whose row is the model as it came, in a study with a `base`."""
        if "base" not in self.params:
            return None
        return "ce" if "rl.lr" in self.params else "rl"

    @property
    def leading_recall(self) -> str:
        """The measure of discriminativeness that the report leads with."""
        return "judge_r_at_1" if self.has("judge_r_at_1") else "r_at_1"

    @property
    def featured(self) -> str:
        """The method of Honda et al. that the report leads with. It is never picked on test."""
        excluded = {RERANKED, DISTILLED, *self.compared}
        return main_switch([method for method in self.methods if method not in excluded])

    def estimate(self, model: str, method: str, score: str) -> Any:
        """Return the record of `estimates` for this score, or None if it has none."""
        table = self.estimates
        matches = table[(table.model == model) & (table.method == method) & (table.score == score)]
        return matches.iloc[0] if len(matches) else None

    def remark_on(self, model: str, method: str, score: str) -> str:
        """Return the few words that stand beside this score in a table, if any."""
        estimate = self.estimate(model, method, score)
        return LENGTH_PENALTY if estimate is not None and pd.notna(estimate["caution"]) else ""
