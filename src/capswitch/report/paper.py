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
    NO_BEST,
    is_lower_better,
    model_name,
    number,
    plain_method_name,
    score_labels,
)
from capswitch.report.report_data import ReportData
from capswitch.report.score_tables import LEADING_SCORES
from capswitch.report.table_notes import with_caution
from capswitch.switch.selection import RERANKED

_EXAMPLES_IN_FIGURE = 4
_EXAMPLES_IN_JSON = 12  # which MLflow shows
_PICTURE_PIXELS = 480


def _chosen_rows(data: ReportData) -> list[tuple[str, str]]:
    """Return the (model, method) of each row in `report.table.rows`, or else of all with CIDEr."""
    all_rows = [row for row, _ in data.by_method(data.estimates)]
    if not data.table_options.rows:
        return [row for row in all_rows if data.estimate(*row, "cider") is not None]
    chosen = []
    for row_name in data.table_options.rows:
        matches = [
            (model, method)
            for model, method in all_rows
            if row_name in (method, f"{model}/{method}")
        ]
        if not matches:
            known = dict.fromkeys(method for _, method in all_rows)
            raise CapswitchError(
                f"report.table.rows: this study has no row '{row_name}'. {suggest(row_name, known)}"
            )
        chosen += matches
    return list(dict.fromkeys(chosen))


def _method_label(data: ReportData, model: str, method: str) -> str:
    """Return the user's label for this row, or for its method, or else the default name."""
    labels = data.table_options.labels
    return labels.get(f"{model}/{method}", labels.get(method, plain_method_name(method)))


def _model_label(data: ReportData, model: str) -> str:
    """Return the user's label for the model, or else the default name. Human rows have none."""
    return "" if model == "human" else data.table_options.labels.get(model, model_name(model))


def _score_cells(data: ReportData, rows: list[tuple[str, str]], score: str) -> list[Cell]:
    """Return one score's column. The best value as printed is bold, human rows aside."""
    estimates = [data.estimate(*row, score) for row in rows]
    means = ["" if estimate is None else number(score, estimate["mean"]) for estimate in estimates]
    competing = [
        mean for mean, (model, _) in zip(means, rows, strict=True) if mean and model != "human"
    ]
    choose = min if is_lower_better(score) else max
    best = choose(competing, key=lambda text: float(text.replace(",", "")), default=None)
    cells = []
    for estimate, mean, (model, method) in zip(estimates, means, rows, strict=True):
        text = mean
        if estimate is not None and pd.notna(estimate["sd"]):
            text += f" ± {number(score, estimate['sd'])}"
        is_best = mean == best and model != "human" and score not in NO_BEST
        cells.append(Cell(text, data.remark_on(model, method, score), strong=is_best))
    return cells


def custom_table(data: ReportData) -> Table:
    """Return the table whose rows, columns and labels `report.table` chooses."""
    labels = data.table_options.labels
    rows = _chosen_rows(data)
    default_scores = [*LEADING_SCORES, *score_labels("main")]
    scores = data.table_options.columns or [score for score in default_scores if data.has(score)]
    label_columns = {}
    if len({model for model, _ in rows} - {"human"}) > 1:
        label_columns["model"] = [Cell(_model_label(data, model)) for model, _ in rows]
    label_columns["method"] = [Cell(_method_label(data, *row)) for row in rows]
    score_columns = [_score_cells(data, rows, score) for score in scores]
    headings = [labels.get(name, name.capitalize()) for name in label_columns]
    headings += [labels.get(score, score_labels()[score]) for score in scores]
    cells = list(zip(*label_columns.values(), *score_columns, strict=True))
    seeds = data.num_seeds
    over_seeds = f"mean ± standard deviation of {seeds} seeds" if seeds > 1 else "one seed"
    note = f"Test split of {data.data_name}, {over_seeds}. The best in each column is bold."
    note = with_caution(note, (method for _, method in rows))
    return Table("custom", note, headings, cells, labels=len(label_columns))


def table_as_csv(table: Table) -> str:
    """Return CSV that a spreadsheet can compute with: means alone, and without commas."""
    rows = [table.headings]
    for row in table.rows:
        labels = [cell.text for cell in row[: table.labels]]
        means = [cell.text.partition(" ")[0].replace(",", "") for cell in row[table.labels :]]
        rows.append(labels + means)
    return spreadsheet(rows)


def _chosen_images(data: ReportData) -> list[int]:
    """Return the indices of the test images that the user names, and then of others at random."""
    index_by_name = {}
    for index, example in enumerate(data.test):
        index_by_name[example.id] = index_by_name[example.file] = index
    files = Names(example.file for example in data.test)
    chosen = []
    for name in data.table_options.examples:
        matches = [name] if name in index_by_name else files.find(name)
        if len(matches) != 1:
            raise CapswitchError(
                f"report.examples: '{name}' does not name one test image. Take names from "
                f"those, such as {some((example.file for example in data.test), 2)}."
            )
        chosen.append(index_by_name[matches[0]])
    drawn = random.Random(0).sample(range(len(data.test)), min(len(data.test), _EXAMPLES_IN_JSON))
    distinct = list(dict.fromkeys(chosen + drawn))
    return distinct[: max(_EXAMPLES_IN_JSON, len(chosen))]


def write_examples(data: ReportData, folder: Path) -> None:
    """Write examples.json, and examples/ with the pictures and a LaTeX figure of the first few."""
    examples: list[dict[str, Any]] = []
    for position, image in enumerate(_chosen_images(data), start=1):
        example = data.test[image]
        picture = None
        if example.id in data.pictures:
            picture = f"examples/example-{position}.jpg"
            write_bytes(folder / picture, small_jpeg(data.pictures[example.id], _PICTURE_PIXELS))
        captions = {}
        for run, by_method in data.captions.items():
            captions[run] = {method: texts[image] for method, texts in by_method.items()}
        examples.append(
            {
                "file": example.file,
                "picture": picture,
                "references": example.captions,
                "captions": captions,
            }
        )
    write_document(folder / "examples.json", "examples", {"examples": examples})
    shown = examples[: len(data.table_options.examples) or _EXAMPLES_IN_FIGURE]
    write_text(folder / "examples" / "figure.tex", "\n".join(_figure_lines(data, shown)) + "\n")


def _figure_lines(data: ReportData, examples: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the LaTeX of a figure with each example's picture and captions.

    It shows the table's rows if the user chose any, each by its first seed.
    """
    if data.table_options.rows:
        rows = _chosen_rows(data)
    else:
        rows = [(data.models[0], method) for method in ("rl", data.featured, RERANKED)]
    runs = {(model, method): data.runs_of(model)[0] for model, method in rows if model != "human"}
    has_several_models = len({model for model, _ in runs}) > 1
    yield "% Needs the package graphicx. Copy this folder beside your paper, and put"
    yield r"% \input{examples/figure} into a figure. Other scripts than Latin need XeLaTeX."
    yield r"\begingroup\graphicspath{{examples/}{results/report/examples/}}\footnotesize"
    for example in examples:
        yield f"% {example['file']!a}"
        yield r"\noindent\begin{minipage}[c]{0.24\linewidth}\centering"
        if example["picture"]:
            size = r"width=\linewidth,height=\linewidth,keepaspectratio"
            yield rf"\includegraphics[{size}]{{{Path(example['picture']).name}}}"
        else:
            yield latex_text(example["file"])
        yield r"\end{minipage}\hfill\begin{minipage}[c]{0.73\linewidth}\raggedright"
        for (model, method), run in runs.items():
            captions = example["captions"][run]
            if method not in captions:
                continue
            label = _method_label(data, model, method)
            if has_several_models:
                label = f"{_model_label(data, model)}, {label}"
            yield rf"\textbf{{{latex_text(label)}:}} {latex_text(captions[method])}\par"
        human_label = latex_text(data.table_options.labels.get("human", "Human"))
        yield rf"\textbf{{{human_label}:}} \textit{{{latex_text(example['references'][0])}}}"
        yield r"\end{minipage}\par\medskip"
    yield r"\endgroup"
