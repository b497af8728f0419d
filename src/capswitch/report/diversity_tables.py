"""The second paper's tables: its claims, the correlation with people, and example sets."""

import random
from collections.abc import Iterator
from typing import Any

import pandas as pd

from capswitch.report.curves import PARTIAL_OFF_POLICY
from capswitch.report.formats import LENGTH_PENALTY, Cell, Table
from capswitch.report.names import SET_SCORES, method_name, model_name, plain_method_name
from capswitch.report.published import PUBLISHED_RHO
from capswitch.report.report_data import ReportData

_EXAMPLES = 3
_LETTERS = {
    "set_cider": "C",
    "set_meteor": "M",
    "set_bleu_4": "B",
    "set_spice": "S",
    "self_cider": "sC",
    "mbleu_4": "mB",
    "exp_mbleu_4": "e",
}
_SPELT = {
    **{name: label.removeprefix("Set ") for name, label in SET_SCORES.items()},
    "mbleu_4": "100 - mBLEU-4",
    "exp_mbleu_4": "exp(mB / 100)",
}
_CLAIMS = {
    "curve_height": "Curve above it by",
    "human_distance": "Distance to people",
    "rho": "Rho",
    "set_cider": "Set CIDEr",
    "self_cider": "self-CIDEr",
}


def claims_table(data: ReportData) -> Table:
    def cell(line: Any) -> Cell:
        if pd.notna(line["caution"]):
            return Cell("no test", LENGTH_PENALTY)
        if pd.isna(line["difference"]):
            return Cell("no overlap")
        detail = f"{line['low']:+.1f} to {line['high']:+.1f}"
        if pd.notna(line["from"]):
            detail += f", over {line['from']:.0f} to {line['to']:.0f}"
        return Cell(f"{line['difference']:+.1f}", detail, strong=line["low"] * line["high"] > 0)

    rows = []
    for (model, rival), group in data.claims.groupby(["model", "rival"], sort=False):
        cells = {line["measure"]: cell(line) for line in group.to_dict("records")}
        labels = [Cell(model_name(model)), Cell(plain_method_name(rival))]
        rows.append([*labels, *(cells.get(measure, Cell("")) for measure in _CLAIMS)])
    note = (
        "Partial off-policy learning minus each rival, with 95% intervals over images; bold ones "
        "leave out 0. The first figure is on validation: the mean gap in set CIDEr at equal "
        "self-CIDEr, over the range that both curves cover. The others are on test, at each "
        "method's chosen setting. A negative difference in distance favours partial off-policy."
    )
    return Table("claims", note, ["Model", "Rival", *_CLAIMS.values()], rows, labels=2)


def rho_table(data: ReportData) -> Table:
    headings, rows = [], []
    for (model, method), group in data.by_method(data.correlations):
        lines = group.to_dict("records")
        headings = [
            "+".join(_LETTERS[n] for n in (line["accuracy"], line["diversity"]) if n in _LETTERS)
            + line["human"].removeprefix("human").replace("_ex", " ex-")
            for line in lines
        ]
        cells = (Cell(f"{n['rho']:.1f}", f"{n['low']:.0f} to {n['high']:.0f}") for n in lines)
        published = Cell(str(PUBLISHED_RHO.get(method, "")))
        rows.append([Cell(model_name(model)), Cell(method_name(method)), *cells, published])
    used = {*data.correlations["accuracy"], *data.correlations["diversity"]}
    letters = ", ".join(f"{_LETTERS[n]} is {_SPELT[n]}" for n in _LETTERS if n in used)
    note = (
        f"Pearson's rho with people over test images, times 100, by capswitch's reconstruction. "
        f"{letters}. ex-1 and ex-2 leave out the worst one and two references. The last column "
        "is Shi et al.'s figure for CIDEr and self-CIDEr, on COCO."
    )
    return Table("rho", note, ["Model", "Method", *headings, "Paper"], rows, labels=2)


def example_sets(data: ReportData) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Random test images, each with some systems' sets and its references."""
    count, featured = len(data.test), data.featured
    wanted = ("ce", "rl", featured, PARTIAL_OFF_POLICY, f"{PARTIAL_OFF_POLICY}+{featured}")
    sets = max(data.sets.values(), key=len)
    for image in random.Random(1).sample(range(count), min(count, _EXAMPLES)) if sets else ():
        captions = {plain_method_name(n): list(sets[n][image]) for n in wanted if n in sets}
        yield data.test[image].id, captions | {"References": data.test[image].captions}
