"""The summary as a data frame, and its main table as text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from capswitch.report.estimates import Row
from capswitch.report.names import SET_SCORES, number, score_labels

_LEADING_COLUMNS = (
    *("model", "method", "base", "decoder", "split", "seed", "selected"),
    *("lr", "beta_prime", "settings"),
)
_COUNTS = ("unique_1", "unique_s")
_HEADINGS = {
    "model": "Model",
    "method": "Method",
    "seed": "Seed",
    "lr": "Rate",
    "beta_prime": "Beta'",
}
_PRINTED_SCORES = (
    *("unique_1", "unique_s", "length", "cider", "bleu_4", "rouge_l"),
    *("r_at_1", "r_at_5", "r_at_10", "judge_r_at_1", "bag_r_at_1"),
    *("chair_i", "set_cider", "self_cider"),
)
# Scores that were not computed keep their column, and are empty. New columns go at the end.
_SCORE_COLUMNS = (
    *("unique_1", "unique_s", "length", "cider", "bleu_4", "meteor", "rouge_l"),
    *("r_at_1", "r_at_5", "r_at_10", "judge_r_at_1", "self_cider"),
    *("bad_endings", "pinned", "format_version"),
    *("judge_r_at_5", "judge_r_at_10", "spice", "berts_plus", "berts_like", "tiger_like"),
    *("clip_score", "clip_like_score", "ref_clip_score", "ref_clip_like_score", "rep"),
    *("oor_number", "oor_rank", "recovered", "recovered_supported", "reference_coverage"),
    *("vaguer_than_references", "vaguer_than_base", "sharper_than_base"),
)


def summary_frame(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Return the rows of summary.csv, with the columns in their fixed order, and scores rounded."""
    frame = pd.DataFrame(list(rows))
    cosines = frame.columns.intersection(["cosine", "judge_cosine"], sort=False)
    ordered = [*_LEADING_COLUMNS, *_SCORE_COLUMNS, *cosines, *SET_SCORES, *frame.columns]
    columns = list(dict.fromkeys(ordered))
    scores = [name for name in columns if name not in _LEADING_COLUMNS]
    frame = frame.reindex(columns=columns).round(dict.fromkeys(scores, 4))
    # Counts stay integers, also where a method that only samples leaves them empty.
    return frame.astype(dict.fromkeys(_COUNTS, "Int64"))


def main_table(summary: pd.DataFrame, rows: Sequence[Row]) -> str:
    """Return the test rows, one line each. A star marks a score that has a caution in `rows`."""
    test = summary[summary["split"] == "test"]
    plugin_scores = [name for name in score_labels("main") if name in test]
    table = test.filter([*_HEADINGS, *_PRINTED_SCORES, *plugin_scores])
    table = table.dropna(axis="columns", how="all")
    table["model"] = table["model"].mask(test["pinned"], table["model"] + " (pinned)")
    for setting in table.columns.intersection(["lr", "beta_prime"]):
        table[setting] = table[setting].map("{:g}".format, na_action="ignore")
    for count in _COUNTS:
        table[count] = table[count].astype("string").fillna("")
    for name in table.columns.intersection(plugin_scores):
        table[name] = table[name].map(partial(number, name))
    cautions = {(row.model, row.seed, row.method): row.cautions for row in rows}
    keys = list(zip(test["model"], test["seed"], test["method"], strict=True))
    starred = table.columns.intersection([name for row in rows for name in row.cautions])
    for name in starred:
        stars = ["*" if name in cautions[key] else " " for key in keys]
        table[name] = table[name].map(partial(number, name)) + stars
    table = table.rename(columns=_HEADINGS | score_labels())
    text = str(table.to_string(index=False, na_rep="", float_format="%.1f"))
    if len(starred):
        text += "\n* Low from CIDEr's length penalty, whatever the captions say."
    return text
