"""The summary as a data frame, and its main table as text."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from capswitch.report.names import SCORES, SET_SCORES

LEADING_COLUMNS = (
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
    "unique_1": "Unique-1",
    "unique_s": "Unique-S",
    "length": "Length",
    "cider": "CIDEr",
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "r_at_1": "R@1",
    "r_at_5": "R@5",
    "r_at_10": "R@10",
    "judge_r_at_1": "Judge R@1",
    "set_cider": "Set CIDEr",
    "self_cider": "self-CIDEr",
}
# Scores that were not computed keep their column, and are empty. New columns go at the end.
SCORE_COLUMNS = (
    *("unique_1", "unique_s", "length", "cider", "bleu_4", "meteor", "rouge_l"),
    *("r_at_1", "r_at_5", "r_at_10", "judge_r_at_1", "self_cider"),
    *("bad_endings", "pinned", "format_version"),
    *SCORES,
)


def summary_frame(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(list(rows))
    others = frame.columns.difference(list(SET_SCORES), sort=False)
    columns = list(dict.fromkeys([*LEADING_COLUMNS, *SCORE_COLUMNS, *others, *SET_SCORES]))
    scores = [name for name in columns if name not in LEADING_COLUMNS]
    # Counts stay whole numbers, also where a method that only samples leaves them empty.
    whole = dict.fromkeys(_COUNTS, "Int64")
    return frame.reindex(columns=columns).round(dict.fromkeys(scores, 4)).astype(whole)


def main_table(summary: pd.DataFrame) -> str:
    """The test rows, one line each."""
    test = summary[summary["split"] == "test"]
    table = test[list(_HEADINGS)].dropna(axis="columns", how="all")
    table["model"] = table["model"].mask(test["pinned"], table["model"] + " (pinned)")
    for setting in table.columns.intersection(["lr", "beta_prime"]):
        table[setting] = table[setting].map("{:g}".format, na_action="ignore")
    for count in _COUNTS:
        table[count] = table[count].astype("string").fillna("")
    return str(
        table.rename(columns=_HEADINGS).to_string(index=False, na_rep="", float_format="%.1f")
    )
