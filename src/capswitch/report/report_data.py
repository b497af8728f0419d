"""All that a report is made from."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from capswitch.data.corpus import Example
from capswitch.report.curves import Point
from capswitch.report.estimates import Row
from capswitch.report.formats import LENGTH_PENALTY
from capswitch.report.names import method_order
from capswitch.switch.selection import DISTILLED, RERANKED, main_switch


class Work(NamedTuple):
    stage: str
    job: str
    fingerprint: str
    notes: Mapping[str, Any]


class Wishes(NamedTuple):
    """The user's choices for their paper. An empty one leaves the choice to us."""

    columns: Sequence[str]
    rows: Sequence[str]  # a method, or such as 'att2in/rl'
    labels: Mapping[str, str]
    examples: Sequence[str]


@dataclass(frozen=True)
class ReportData:
    """Runs are named like 'att2in-seed0'."""

    data_name: str
    wishes: Wishes
    summary: pd.DataFrame
    estimates: pd.DataFrame
    curves: Mapping[str, pd.DataFrame]  # validation CIDEr, by stage
    dial: pd.DataFrame
    rows: Sequence[Row]
    points: Sequence[Point]
    claims: pd.DataFrame
    correlations: pd.DataFrame
    compared: Set[str]  # the methods that `comparisons` adds
    costs: Mapping[tuple[str, str], float]  # seconds of training, by model and method
    decoding: Mapping[tuple[str, str], float]  # likewise, of captioning the test images
    test: Sequence[Example]
    sizes: Mapping[str, int]  # images, by split
    pictures: Mapping[str, Path]
    captions: Mapping[str, Mapping[str, Sequence[str]]]  # of the test images, by run and method
    sets: Mapping[str, Mapping[str, Sequence[Sequence[str]]]]  # likewise
    word_counts: Mapping[str, Mapping[str, Any]]  # by run
    cautions: Sequence[str]
    work: Sequence[Work]
    params: Mapping[str, Any]

    @property
    def models(self) -> list[str]:
        return list(self.summary["model"].unique())

    @property
    def methods(self) -> list[str]:
        return list(self.summary[self.summary["split"] == "test"]["method"].unique())

    def by_method(self, frame: pd.DataFrame) -> list[tuple[tuple[str, str], pd.DataFrame]]:
        """Grouped by model and method, in the order of the tables."""
        models, groups = [*self.models, "human"], frame.groupby(["model", "method"], sort=False)
        return sorted(groups, key=lambda each: (models.index(each[0][0]), method_order(each[0][1])))

    def runs_of(self, model: str) -> list[str]:
        return [run for run in self.captions if run.rpartition("-seed")[0] == model]

    def has(self, score: str) -> bool:
        return bool((self.estimates["score"] == score).any())

    @property
    def untouched(self) -> str | None:
        """The row of the model as it came, in a study with a base."""
        return ("ce" if "rl.lr" in self.params else "rl") if "base" in self.params else None

    @property
    def recall(self) -> str:
        """The measure of discriminativeness that the report leads with."""
        return "judge_r_at_1" if self.has("judge_r_at_1") else "r_at_1"

    @property
    def featured(self) -> str:
        """The paper's method that the report leads with. It is never picked on test."""
        return main_switch(
            [
                method
                for method in self.methods
                if method not in {RERANKED, DISTILLED, *self.compared}
            ]
        )

    def estimate(self, model: str, method: str, score: str) -> Any:
        table = self.estimates
        found = table[(table.model == model) & (table.method == method) & (table.score == score)]
        return found.iloc[0] if len(found) else None

    def remark_on(self, model: str, method: str, score: str) -> str:
        """Return the few words that stand beside this score in a table, if any."""
        line = self.estimate(model, method, score)
        return LENGTH_PENALTY if line is not None and pd.notna(line["caution"]) else ""
