"""Read raters' files back, and give the first paper's table and tests."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from capswitch.api.alignment import Warn
from capswitch.core.errors import CapswitchError
from capswitch.core.files import check_header, read_document
from capswitch.data.readers.text_files import read_json
from capswitch.report.formats import Cell, Table

CRITERIA = ("discriminativeness", "correctness", "fluency")
_QUESTIONS = ("detail", "a_correctness", "a_fluency", "b_correctness", "b_fluency")
_SAME = 3


def _screens(path: Path, key: Mapping[str, Any], warn: Warn) -> Iterator[tuple[Any, Any]]:
    document = read_json(path)
    check_header(document, "ratings", path)
    answers = document.get("answers")
    if document.get("study") != key["study"] or not isinstance(answers, list):
        raise CapswitchError(f"{path} is from another page than this key's. Give its own key.")
    if len(answers) != len(key["screens"]):
        raise CapswitchError(f"{path} has lost or gained screens. Ask the rater to save it again.")
    skipped = 0
    for number, (screen, answer) in enumerate(zip(key["screens"], answers, strict=True), start=1):
        given = [answer.get(each) if isinstance(answer, dict) else None for each in _QUESTIONS]
        if any(
            value is not None and (type(value) is not int or not 0 < value < 6) for value in given
        ):
            raise CapswitchError(f"{path}, screen {number}: ratings are 1 to 5. Correct it there.")
        if None in given:
            skipped += 1
        else:
            yield screen, answer
    if skipped:
        warn(f"{path}: {skipped} of {len(answers)} screens are unfinished, and are left out.")


def read_ratings(key_path: Path, files: Sequence[Path], unit: str, warn: Warn) -> dict[str, Any]:
    """With the unit `image`, an image's ratings are averaged first, as they are not independent."""
    key = read_document(key_path, "rating key")
    base = key["base"]
    if len({file.read_bytes() for file in files}) < len(files):
        raise CapswitchError("Two of the files are the same. Give each rater's file once.")
    ratings: defaultdict[tuple[str, str], defaultdict[str, list[int]]]
    ratings = defaultdict(lambda: defaultdict(list))
    for screen, answer in (pair for file in files for pair in _screens(file, key, warn)):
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
