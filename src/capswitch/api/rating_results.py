"""Turn raters' answers into Honda et al.'s table and tests."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from capswitch.api.alignment import Warn
from capswitch.api.rating_files import finished_screens
from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document
from capswitch.report.formats import Cell, Table

CRITERIA = ("discriminativeness", "correctness", "fluency")
_SAME = 3


def read_ratings(key_path: Path, files: Sequence[Path], unit: str, warn: Warn) -> dict[str, Any]:
    """With the unit `image`, an image's ratings are averaged first, as they are not independent."""
    key = read_document(key_path, "rating key")
    base = key["base"]
    ratings: defaultdict[tuple[str, str], defaultdict[str, list[int]]]
    ratings = defaultdict(lambda: defaultdict(list))
    for screen, answer in finished_screens(files, key, warn):
        # The page asks of B against A, so the scale turns over where the base stood at B.
        turned = screen["b"] == base
        detail = 2 * _SAME - answer["detail"] if turned else answer["detail"]
        ratings[screen["a" if turned else "b"], CRITERIA[0]][screen["image"]].append(detail)
        for side in "ab":
            for criterion in CRITERIA[1:]:
                ratings[screen[side], criterion][screen["image"]].append(
                    answer[f"{side}_{criterion}"]
                )
    if not ratings:
        raise CapswitchError("No screen is finished. Give the files that raters saved at the end.")

    def sample(system: str, criterion: str) -> list[float]:
        groups = ratings[system, criterion].values()
        if unit == "image":
            return [float(np.mean(group)) for group in groups]
        return [value for group in groups for value in group]

    results: dict[str, Any] = {base: {CRITERIA[0]: float(_SAME)}}
    results[base] |= {name: float(np.mean(sample(base, name))) for name in CRITERIA[1:]}
    for system in (other for other in key["others"] if ratings[other, CRITERIA[0]]):
        row = results[system] = {"n": len(sample(system, CRITERIA[0]))}
        for criterion in CRITERIA:
            ours, theirs = sample(system, criterion), sample(base, criterion)
            with warnings.catch_warnings(action="ignore"):  # of ratings that are all alike
                test = stats.ttest_ind(ours, theirs) if theirs else stats.ttest_1samp(ours, _SAME)
            p = None if np.isnan(test.pvalue) else float(test.pvalue)
            results[system] = row = row | {criterion: float(np.mean(ours)), f"{criterion}_p": p}
    return results


def ratings_table(results: Mapping[str, Any], unit: str) -> Table:
    def cell(row: Mapping[str, Any], criterion: str) -> Cell:
        p = row.get(f"{criterion}_p")
        mark = "" if p is None else "†" if p < 0.01 else "*" if p < 0.05 else ""
        return Cell(f"{row[criterion]:.2f}{mark}", "" if p is None else f"p = {p:.3f}")

    rows = [[Cell(name), *(cell(row, each) for each in CRITERIA)] for name, row in results.items()]
    note = (
        "† p < 0.01, * p < 0.05. Discriminativeness: one-sample t-test against 3. The others: "
        f"two-sample t-test against {next(iter(results))}. The unit is the {unit}."
    )
    return Table("ratings", note, ["System", *(name.capitalize() for name in CRITERIA)], rows)
