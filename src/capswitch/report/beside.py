"""Our test scores beside Honda et al.'s: a data frame, the report's tables, and plain text."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from capswitch.core.errors import some
from capswitch.report.comparability import BY_SHAPE, Departure, Setup, departures
from capswitch.report.formats import Cell, Table
from capswitch.report.names import decimals, method_name, model_name, number, plain_method_name
from capswitch.report.published import MAIN_SCORES, WORD_SCORES, published_label, published_scores

_COLUMNS = ("model", "method", "score", "ours", "paper", "difference", "comparable", "why_not")
# What we compute in place of a published score.
_STAND_INS = {
    "berts_plus": "berts_like",
    "tiger": "tiger_like",
    "clip_score": "clip_like_score",
    "ref_clip_score": "ref_clip_like_score",
}
_MARK = "†"
_METHODS_ON_A_LINE = 4


class Beside:
    """A study's figures beside the published ones, and why some cannot be compared.

    `setups` is by model. A model or method that the paper lacks is left out.
    """

    def __init__(self, estimates: pd.DataFrame, setups: Mapping[str, Setup]) -> None:
        records = []
        self._touched: defaultdict[Departure, list[dict[str, Any]]] = defaultdict(list)
        for (model, method), figures in published_scores().items():
            ours = _means(estimates, model, method)
            if not ours or model not in setups:
                continue
            untouched = ours if model == "human" else _means(estimates, model, "rl")
            found = departures(model, setups[model], untouched)
            for score, paper in figures.items():
                value = ours.get(score, ours.get(_STAND_INS.get(score, score), math.nan))
                record = {"model": model, "method": method, "score": score, "paper": paper}
                records.append(record | self._judge(record, value, found))
        self.frame = pd.DataFrame(records, columns=_COLUMNS)

    def _judge(
        self, record: dict[str, Any], ours: float, found: Sequence[Departure]
    ) -> dict[str, Any]:
        """Return our side of a published figure, and note the departures that touch it."""
        if math.isnan(ours):
            return {"comparable": False, "why_not": "not computed"}
        touching = [each for each in found if each.touches(record["method"], record["score"])]
        for departure in touching:
            self._touched[departure].append(record)
        return {
            "ours": ours,
            "difference": round(ours - record["paper"], 4),
            "comparable": not touching,
            "why_not": ", and ".join(departure.reason for departure in touching),
        }

    def cautions(self) -> Iterator[str]:
        """Yield a sentence for each departure, with the figures that it touches."""
        all_models = set(self.frame["model"]) - {"human"}
        for departure, records in self._touched.items():
            subject = "any score"
            if departure.scores:
                subject = some(dict.fromkeys(published_label(each["score"]) for each in records))
            elif departure.methods:
                subject = some(dict.fromkeys(each["method"] for each in records))
            models = all_models.intersection(each["model"] for each in records)
            if models and models != all_models:
                subject += f" of {some(map(model_name, sorted(models)))}"
            yield f"Not comparable with the paper in {subject}: {departure.reason}."
        if self.frame["comparable"].any():
            yield BY_SHAPE


def _means(estimates: pd.DataFrame, model: str, method: str) -> dict[str, float]:
    """Return one row's scores by name, each as its mean over seeds."""
    row = estimates[(estimates["model"] == model) & (estimates["method"] == method)]
    return dict(zip(row["score"], row["mean"], strict=True))


def _is_marked(record: Mapping[Any, Any]) -> bool:
    return not record["comparable"] and pd.notna(record["ours"])


def _texts(record: Mapping[Any, Any]) -> tuple[str, str, str]:
    """Return ours, the paper's and their difference. That is between the figures as printed."""
    score = record["score"]
    ours, paper = number(score, record["ours"]), number(score, record["paper"])
    if not ours:
        return "", paper, ""
    difference = round(float(ours.replace(",", "")) - record["paper"], decimals(score))
    return ours, paper, ("-" if difference < 0 else "+") + number(score, abs(difference))


def beside_tables(frame: pd.DataFrame) -> list[Table]:
    """Return the paper's two tables, with ours, the paper's and the difference in each cell."""
    note = (
        "Each cell has ours, then Honda et al.'s figure and the difference. Ours is the mean over "
        f"seeds, and theirs one run. {_MARK} Not comparable: the study's cautions say why. "
        f"{BY_SHAPE}"
    )
    tables = []
    for name, scores in (("beside", MAIN_SCORES), ("beside_words", WORD_SCORES)):
        rows = []
        shown = frame[frame["score"].isin(scores)]
        for (model, method), group in shown.groupby(["model", "method"], sort=False):
            cells = {record["score"]: _cell(record) for record in group.to_dict("records")}
            labels = [Cell(model_name(model)), Cell(method_name(method))]
            rows.append([*labels, *(cells.get(score, Cell("")) for score in scores)])
        headings = ["Model", "Method", *map(published_label, scores)]
        tables.append(Table(name, note, headings, rows, labels=2))
    return tables


def _cell(record: Mapping[Any, Any]) -> Cell:
    ours, paper, difference = _texts(record)
    if not ours:
        return Cell("-", f"paper {paper}")
    return Cell(ours + (_MARK if _is_marked(record) else ""), f"paper {paper}, {difference}")


def beside_text(frame: pd.DataFrame) -> list[str]:
    """Return lines for the terminal: for each model, a line for each score."""
    lines = []
    for model, of_model in frame[frame["model"] != "human"].groupby("model", sort=False):
        methods = list(of_model["method"].unique())
        for start in range(0, len(methods), _METHODS_ON_A_LINE):
            lines += ["", *_block(model, methods[start : start + _METHODS_ON_A_LINE], of_model)]
    if not lines:
        return []
    legend = f"{_MARK} Not comparable: the cautions say why."
    return ["", "Beside Honda et al.'s figures:", *lines, legend]


def _block(model: str, methods: Sequence[str], frame: pd.DataFrame) -> list[str]:
    """Return the lines of some of one model's methods, which stand side by side."""
    records = {(record["method"], record["score"]): record for record in frame.to_dict("records")}
    names = "".join(f"{plain_method_name(method):>22}" for method in methods)
    headings = _triple("ours ", "paper", "diff") * len(methods)
    lines = [f"{model_name(model):12}{names}", f"{'':12}{headings}"]
    for score in (*MAIN_SCORES, *WORD_SCORES):
        if not any((method, score) in records for method in methods):
            continue
        line = f"{published_label(score):12}"
        for method in methods:
            record = records.get((method, score))
            ours, paper, difference = _texts(record) if record else ("", "", "")
            mark = _MARK if record and _is_marked(record) else " "
            line += _triple(ours + mark, paper, difference)
        lines.append(line.rstrip())
    return lines


def _triple(ours: str, paper: str, difference: str) -> str:
    """Return one method's three figures in 22 columns, unless a difference is very large."""
    return f" {ours:>7} {paper:>6} {difference:>6}"
