"""For the user's paper: one table of their choice, and a figure of examples with pictures."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from capswitch.core.errors import CapswitchError, some, suggest
from capswitch.core.files import write_bytes, write_document, write_text
from capswitch.data.names import Names
from capswitch.report.formats import Cell, Table, latex_text, spreadsheet
from capswitch.report.markup import small_jpeg
from capswitch.report.names import (
    LOWER_IS_BETTER,
    NO_BEST,
    model_name,
    number,
    plain_method_name,
    score_labels,
)
from capswitch.report.report_data import ReportData
from capswitch.report.score_tables import LEADING_SCORES
from capswitch.switch.selection import RERANKED

_IN_THE_FIGURE, _IN_MLFLOW = 4, 12
_PIXELS = 480


def _rows(data: ReportData) -> Iterator[tuple[str, str]]:
    """Models and methods, in the order in which they were asked for."""
    every = [key for key, _ in data.by_method(data.estimates)]
    if not data.wishes.rows:
        yield from (key for key in every if data.estimate(*key, "cider") is not None)
    for wanted in data.wishes.rows:
        if not (found := [key for key in every if wanted in (key[1], "/".join(key))]):
            known = dict.fromkeys(method for _, method in every)
            raise CapswitchError(
                f"report.table.rows: this study has no row '{wanted}'. {suggest(wanted, known)}"
            )
        yield from found


def _label(data: ReportData, model: str, method: str) -> str:
    labels = data.wishes.labels
    return labels.get(f"{model}/{method}", labels.get(method, plain_method_name(method)))


def _column(data: ReportData, rows: list[tuple[str, str]], score: str) -> list[Cell]:
    """The best as printed is bold. People are the yardstick, and do not compete."""
    lines = [data.estimate(*row, score) for row in rows]
    texts = ["" if line is None else number(score, line["mean"]) for line in lines]
    rivals = [text for text, row in zip(texts, rows, strict=True) if text and row[0] != "human"]
    choose = min if score in LOWER_IS_BETTER else max
    best = choose(rivals, key=lambda text: float(text.replace(",", "")), default=None)
    cells = []
    for line, text, (model, method) in zip(lines, texts, rows, strict=True):
        spread = "" if line is None or pd.isna(line["sd"]) else f" ± {number(score, line['sd'])}"
        is_best = text == best and model != "human" and score not in NO_BEST
        cells.append(Cell(text + spread, data.remark_on(model, method, score), strong=is_best))
    return cells


def custom_table(data: ReportData) -> Table:
    labels, rows = data.wishes.labels, list(dict.fromkeys(_rows(data)))
    scores = data.wishes.columns or [
        n for n in (*LEADING_SCORES, *score_labels("main")) if data.has(n)
    ]
    columns = {labels.get("method", "Method"): [Cell(_label(data, *row)) for row in rows]}
    if len({model for model, _ in rows} - {"human"}) > 1:
        models = [
            Cell(labels.get(model, model_name(model)) * (model != "human")) for model, _ in rows
        ]
        columns = {labels.get("model", "Model"): models} | columns
    headings = [*columns, *(labels.get(score, score_labels()[score]) for score in scores)]
    cells = zip(*columns.values(), *(_column(data, rows, score) for score in scores), strict=True)
    seeds = int(data.estimates["seeds"].max())
    over = f"mean ± standard deviation of {seeds} seeds" if seeds > 1 else "one seed"
    note = f"Test split of {data.data_name}, {over}. The best in each column is bold."
    return Table("custom", note, headings, list(cells), labels=len(columns))


def table_as_csv(table: Table) -> str:
    """Numbers that a spreadsheet can compute with: means alone, and without commas."""
    rows = (
        [
            c.text if n < table.labels else c.text.partition(" ")[0].replace(",", "")
            for n, c in enumerate(row)
        ]
        for row in table.rows
    )
    return spreadsheet([table.headings, *rows])


def _chosen_images(data: ReportData) -> list[int]:
    """Those that the user names, and then others at random."""
    places = {name: n for n, each in enumerate(data.test) for name in (each.id, each.file)}
    files, chosen = Names(example.file for example in data.test), []
    for name in data.wishes.examples:
        if len(found := [name] if name in places else files.find(name)) != 1:
            raise CapswitchError(
                f"report.examples: '{name}' does not name one test image. Take names from "
                f"those, such as {some((each.file for each in data.test), 2)}."
            )
        chosen.append(places[found[0]])
    drawn = random.Random(0).sample(range(len(data.test)), min(len(data.test), _IN_MLFLOW))
    return list(dict.fromkeys([*chosen, *drawn]))[: max(_IN_MLFLOW, len(chosen))]


def write_examples(data: ReportData, folder: Path) -> None:
    examples: list[dict[str, Any]] = []
    for place, image in enumerate(_chosen_images(data), start=1):
        example, picture = data.test[image], None
        if example.id in data.pictures:
            picture = f"examples/example-{place}.jpg"
            write_bytes(folder / picture, small_jpeg(data.pictures[example.id], _PIXELS))
        captions = {
            run: {method: texts[image] for method, texts in by_method.items()}
            for run, by_method in data.captions.items()
        }
        described = {"file": example.file, "picture": picture, "references": example.captions}
        examples.append(described | {"captions": captions})
    write_document(folder / "examples.json", "examples", {"examples": examples})
    shown = examples[: len(data.wishes.examples) or _IN_THE_FIGURE]
    write_text(folder / "examples" / "figure.tex", "\n".join(_figure(data, shown)) + "\n")


def _figure(data: ReportData, examples: list[dict[str, Any]]) -> Iterator[str]:
    """With the table's rows if the user chose any, each by its first seed."""
    first = data.models[0]
    rows = (
        _rows(data) if data.wishes.rows else [(first, n) for n in ("rl", data.featured, RERANKED)]
    )
    runs = {row: data.runs_of(row[0])[0] for row in rows if row[0] != "human"}
    several = len({model for model, _ in runs}) > 1
    yield "% Needs the package graphicx. Copy this folder beside your paper, and put"
    yield r"% \input{examples/figure} into a figure. Other scripts than Latin need XeLaTeX."
    yield r"\begingroup\graphicspath{{examples/}{results/report/examples/}}\footnotesize"
    for each in examples:
        yield f"% {each['file']!a}"
        yield r"\noindent\begin{minipage}[c]{0.24\linewidth}\centering"
        size = r"width=\linewidth,height=\linewidth,keepaspectratio"
        name = each["picture"] and Path(each["picture"]).name
        yield rf"\includegraphics[{size}]{{{name}}}" if name else latex_text(each["file"])
        yield r"\end{minipage}\hfill\begin{minipage}[c]{0.73\linewidth}\raggedright"
        for (model, method), run in runs.items():
            if method in each["captions"][run]:
                source = f"{data.wishes.labels.get(model, model_name(model))}, " * several
                label = latex_text(source + _label(data, model, method))
                yield rf"\textbf{{{label}:}} {latex_text(each['captions'][run][method])}\par"
        label = latex_text(data.wishes.labels.get("human", "Human"))
        yield rf"\textbf{{{label}:}} \textit{{{latex_text(each['references'][0])}}}"
        yield r"\end{minipage}\par\medskip"
    yield r"\endgroup"
