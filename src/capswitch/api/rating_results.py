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
_SAME = 3  # the middle of the scale for discriminativeness: as good as the base
_DISCRIMINATIVENESS, *_RATED_ALONE = CRITERIA  # the others are rated for each caption alone
Ratings = defaultdict[tuple[str, str], defaultdict[str, list[int]]]  # [system, criterion][image]


def read_ratings(key_path: Path, files: Sequence[Path], unit: str, warn: Warn) -> dict[str, Any]:
    """Return each system's mean ratings, and their p-values against the base, which comes first.

    With the unit `image`, an image's ratings are averaged first, as they are not independent.
    """
    key = read_document(key_path, "rating key")
    base = key["base"]
    ratings = _collect_ratings(files, key, warn)
    if not ratings:
        raise CapswitchError("No screen is finished. Give the files that raters saved at the end.")

    def sample(system: str, criterion: str) -> list[float]:
        groups = ratings[system, criterion].values()
        if unit == "image":
            return [float(np.mean(group)) for group in groups]
        return [value for group in groups for value in group]

    results: dict[str, Any] = {base: {_DISCRIMINATIVENESS: float(_SAME)}}
    for criterion in _RATED_ALONE:
        results[base][criterion] = float(np.mean(sample(base, criterion)))
    for system in key["others"]:
        if not ratings[system, _DISCRIMINATIVENESS]:
            continue
        row: dict[str, Any] = {"n": len(sample(system, _DISCRIMINATIVENESS))}
        for criterion in CRITERIA:
            values = sample(system, criterion)
            row[criterion] = float(np.mean(values))
            row[f"{criterion}_p"] = _p_value(values, sample(base, criterion))
        results[system] = row
    return results


def _collect_ratings(files: Sequence[Path], key: Mapping[str, Any], warn: Warn) -> Ratings:
    """Return all raters' answers, by the system that the key says each was about."""
    ratings: Ratings = defaultdict(lambda: defaultdict(list))
    for screen, answer in finished_screens(files, key, warn):
        image = screen["image"]
        # The page asks of B against A, so the scale turns over where the base stood at B.
        if screen["b"] == key["base"]:
            ratings[screen["a"], _DISCRIMINATIVENESS][image].append(2 * _SAME - answer["detail"])
        else:
            ratings[screen["b"], _DISCRIMINATIVENESS][image].append(answer["detail"])
        for side in ("a", "b"):
            for criterion in _RATED_ALONE:
                ratings[screen[side], criterion][image].append(answer[f"{side}_{criterion}"])
    return ratings


def _p_value(values: list[float], base_values: list[float]) -> float | None:
    """Return the t-test's p against the base's ratings or, if it has none, against `_SAME`."""
    with warnings.catch_warnings(action="ignore"):  # of ratings that are all alike
        if base_values:
            test = stats.ttest_ind(values, base_values)
        else:
            test = stats.ttest_1samp(values, _SAME)
    return None if np.isnan(test.pvalue) else float(test.pvalue)


def _cell(row: Mapping[str, Any], criterion: str) -> Cell:
    """Return a mean rating, marked if it differs significantly from the base's."""
    text = f"{row[criterion]:.2f}"
    p = row.get(f"{criterion}_p")
    if p is None:
        return Cell(text, "")
    if p < 0.01:
        text += "†"
    elif p < 0.05:
        text += "*"
    return Cell(text, f"p = {p:.3f}")


def ratings_table(results: Mapping[str, Any], unit: str) -> Table:
    """Return the results of `read_ratings` as a table with a row for each system."""
    rows = []
    for system, row in results.items():
        rows.append([Cell(system), *(_cell(row, criterion) for criterion in CRITERIA)])
    note = (
        "† p < 0.01, * p < 0.05. Discriminativeness: one-sample t-test against 3. The others: "
        f"two-sample t-test against {next(iter(results))}. The unit is the {unit}."
    )
    return Table("ratings", note, ["System", *(name.capitalize() for name in CRITERIA)], rows)
