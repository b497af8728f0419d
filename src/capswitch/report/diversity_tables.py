"""The tables of Shi et al. (2021), on the accuracy and diversity of several captions per image.

A set is one image's captions from one method. "People" are the human reference captions.
"""

import random
from collections.abc import Iterator
from typing import Any

import pandas as pd

from capswitch.report.curves import PARTIAL_OFF_POLICY
from capswitch.report.formats import LENGTH_PENALTY, Cell, Table
from capswitch.report.names import SET_SCORES, method_name, model_name, plain_method_name
from capswitch.report.published import PUBLISHED_RHO
from capswitch.report.report_data import ReportData

_NUM_EXAMPLES = 3
_ABBREVIATIONS = {
    "set_cider": "C",
    "set_meteor": "M",
    "set_bleu_4": "B",
    "set_spice": "S",
    "self_cider": "sC",
    "mbleu_4": "mB",
    "exp_mbleu_4": "e",
}
_FULL_NAMES = {
    **{name: label.removeprefix("Set ") for name, label in SET_SCORES.items()},
    "mbleu_4": "100 - mBLEU-4",
    "exp_mbleu_4": "exp(mB / 100)",
}
_CLAIM_HEADINGS = {
    "curve_height": "Curve above it by",
    "human_distance": "Distance to people",
    "rho": "Rho",
    "set_cider": "Set CIDEr",
    "self_cider": "self-CIDEr",
}


def _claim_cell(claim: Any) -> Cell:
    """Return a difference between two methods with its interval, in bold if that excludes 0."""
    if pd.notna(claim["caution"]):
        return Cell("no test", LENGTH_PENALTY)
    if pd.isna(claim["difference"]):
        return Cell("no overlap")
    detail = f"{claim['low']:+.1f} to {claim['high']:+.1f}"
    if pd.notna(claim["from"]):
        detail += f", over {claim['from']:.0f} to {claim['to']:.0f}"
    return Cell(f"{claim['difference']:+.1f}", detail, strong=claim["low"] * claim["high"] > 0)


def claims_table(data: ReportData) -> Table:
    """Return partial off-policy learning minus each rival, with a column for each measure."""
    rows = []
    for (model, rival), group in data.claims.groupby(["model", "rival"], sort=False):
        cells = {claim["measure"]: _claim_cell(claim) for claim in group.to_dict("records")}
        labels = [Cell(model_name(model)), Cell(plain_method_name(rival))]
        rows.append([*labels, *(cells.get(measure, Cell("")) for measure in _CLAIM_HEADINGS)])
    note = (
        "Partial off-policy learning minus each rival, with 95% intervals over images; bold ones "
        "leave out 0. The first figure is on validation: the mean gap in set CIDEr at equal "
        "self-CIDEr, over the range that both curves cover. The others are on test, at each "
        "method's chosen setting. A negative difference in distance favours partial off-policy."
    )
    return Table("claims", note, ["Model", "Rival", *_CLAIM_HEADINGS.values()], rows, labels=2)


def _rho_heading(record: Any) -> str:
    """Return a column's short name, such as 'C+sC ex-1'.

    That is CIDEr with self-CIDEr, against the references without the worst one.
    """
    measures = (record["accuracy"], record["diversity"])
    pairing = "+".join(_ABBREVIATIONS[name] for name in measures if name in _ABBREVIATIONS)
    human_point: str = record["human"]
    return pairing + human_point.removeprefix("human").replace("_ex", " ex-")


def _rho_cell(record: Any) -> Cell:
    return Cell(f"{record['rho']:.1f}", f"{record['low']:.0f} to {record['high']:.0f}")


def rho_table(data: ReportData) -> Table:
    """Return each method's correlation with the human references, beside the published one."""
    headings = list(dict.fromkeys(map(_rho_heading, data.correlations.to_dict("records"))))
    rows = []
    for (model, method), group in data.by_method(data.correlations):
        cells = {_rho_heading(record): _rho_cell(record) for record in group.to_dict("records")}
        row = [Cell(model_name(model)), Cell(method_name(method))]
        row += [cells.get(heading, Cell("")) for heading in headings]
        row.append(Cell(str(PUBLISHED_RHO.get(method, ""))))
        rows.append(row)
    used = {*data.correlations["accuracy"], *data.correlations["diversity"]}
    legend = ", ".join(
        f"{short} is {_FULL_NAMES[name]}" for name, short in _ABBREVIATIONS.items() if name in used
    )
    note = (
        f"Pearson's rho with people over test images, times 100, by capswitch's reconstruction. "
        f"{legend}. ex-1 and ex-2 leave out the worst one and two references. The last column "
        "is Shi et al.'s figure for CIDEr and self-CIDEr, on COCO."
    )
    return Table("rho", note, ["Model", "Method", *headings, "Paper"], rows, labels=2)


def example_sets(data: ReportData) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Yield the ids of random test images, each with its captions by method and its references."""
    sets = max(data.sets.values(), key=len)  # of the run with the most methods
    if not sets:
        return
    main_methods = (
        "ce",
        "rl",
        data.featured,
        PARTIAL_OFF_POLICY,
        f"{PARTIAL_OFF_POLICY}+{data.featured}",
    )
    methods = [method for method in main_methods if method in sets]
    num_images = len(data.test)
    for image in random.Random(1).sample(range(num_images), min(num_images, _NUM_EXAMPLES)):
        captions = {plain_method_name(method): list(sets[method][image]) for method in methods}
        yield data.test[image].id, captions | {"References": data.test[image].captions}
