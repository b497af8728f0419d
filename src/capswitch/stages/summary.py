"""Stage `summary`: the table of every combination, and what DVC shows and plots."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from capswitch.core.files import FORMAT_VERSION, read_document, write_json, write_text
from capswitch.data.corpus import Corpus
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.length_penalty import columns_decided_by_length
from capswitch.report.claims import claims, correlations
from capswitch.report.estimates import Row, estimates
from capswitch.report.names import decimals, score_labels
from capswitch.report.summary import main_table, summary_frame
from capswitch.stages.shared.cautions import (
    Caution,
    base_cautions,
    data_cautions,
    empty_model_cautions,
    score_cautions,
    training_cautions,
    write_cautions,
)
from capswitch.stages.shared.outputs import (
    TABLE,
    read_captions,
    read_scores,
    read_selection,
    setting_columns,
)
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.test_results import of_run, tested_rows, validated, validation_points
from capswitch.training.files import CURVE

_HEADLINE = ["unique_1", "cider", "r_at_1"]
_TRAINED = ("ce", "rl", "distilled", "retrained")  # the inputs that hold a model
_MOST_PRINTED = 8  # of the cautions about single runs, which grow with the number of seeds
_SETS = ["set_cider", "self_cider"]
_CURVES = {
    "ce_loss": ("ce", "loss"),
    "ce_validation": ("ce", "val_cider"),
    "rl_reward": ("rl", "reward"),
    "rl_validation": ("rl", "val_cider"),
}


def run(task: Task) -> None:
    runs = task.params.runs
    rows = [row for run in runs for row in _rows(task, run)]
    summary = summary_frame(rows)
    write_text(task.out / "summary.csv", summary.to_csv(index=False))

    names = summary["model"] + "-seed" + summary["seed"].astype(str)
    test = summary[summary["split"] == "test"]
    metrics: dict[str, Any] = {run: {} for run in runs}
    shown = [*_HEADLINE, *_SETS, *score_labels("main")]
    for number, row in test.iterrows():
        metrics[names[number]][row["method"]] = {
            key: round(row[key], decimals(key) + 1) for key in shown if pd.notna(row.get(key))
        }
    write_json(task.out / "metrics.json", metrics)
    cells = summary.assign(run=names)[summary["split"] == "val"]
    trade_off = cells[["run", "method", "lr", "beta_prime", *_HEADLINE]].dropna(subset="cider")
    write_text(task.out / "trade_off.csv", trade_off.to_csv(index=False))
    dial = pd.DataFrame(point for run in runs for point in _dial_points(task, run))
    dial = dial.reindex(columns=list(dict.fromkeys(["run", "detail", *_HEADLINE, *dial.columns])))
    write_text(task.out / "dial.csv", dial.to_csv(index=False))

    corpus = Corpus.load(task.folder("corpus") / "corpus.json")
    tested = list(_tested_rows_with_cautions(task, corpus))
    cautions = list(dict.fromkeys(_cautions(task, corpus, tested)))
    write_cautions(task.out, cautions)
    printed = [main_table(summary, tested), *_printed_cautions(cautions), ""]
    write_text(task.out / TABLE, "\n".join(printed))
    for name, frame in {
        "estimates": estimates(tested),
        "claims": claims(list(validation_points(task)), tested),
        "correlations": correlations(tested),
    }.items():
        versioned = frame.assign(format_version=FORMAT_VERSION)
        write_text(task.out / f"{name}.csv", versioned.to_csv(index=False))
    for name, (stage, column) in _CURVES.items():
        points = (
            {"run": run, **each}
            for run in runs
            for curve in _curves(task, stage, run)
            for each in curve["points"]
        )
        curve = pd.DataFrame(points).reindex(columns=["run", "step", column]).dropna()
        write_text(task.out / f"{name}.csv", curve.to_csv(index=False))


def _rows(task: Task, run: str) -> Iterator[dict[str, Any]]:
    model, _, seed = run.rpartition("-seed")
    cells = (cell for folder in validated(task, run) for cell in read_scores(folder).items())
    scored = {
        "val": {name: each for name, each in cells if each["system"]["method"] != "dial"},
        "test": read_scores(task.folders("test_scores")[run]),
    }
    for split, systems in scored.items():
        for name, each in systems.items():
            yield {
                "model": model,
                **each["system"],
                **setting_columns(each["system"]["settings"]),
                "split": split,
                "seed": int(seed),
                "selected": name in scored["test"],
                **each["scores"],
                "pinned": run in task.params.pinned,
                "format_version": FORMAT_VERSION,
            }


def _dial_points(task: Task, run: str) -> Iterator[dict[str, Any]]:
    """The curve starts at the RL model, which is detail 0."""
    swept = (
        n for folder in of_run(task, "dial", run) for n in read_scores(folder, "dial").values()
    )
    points = {each["system"]["settings"]["detail"]: each["scores"] for each in swept}
    if points:
        points.setdefault(0.0, read_scores(task.folders("val_scores")[run])["rl"]["scores"])
    for detail in sorted(points):
        scores = {key: round(value, 4) for key, value in points[detail].items()}
        yield {"run": run, "detail": detail, **scores, "format_version": FORMAT_VERSION}


def _curves(task: Task, role: str, run: str) -> list[dict[str, Any]]:
    return [read_document(folder / CURVE, "curve") for folder in of_run(task, role, run)]


def _tested_rows_with_cautions(task: Task, corpus: Corpus) -> Iterator[Row]:
    """Yield the test rows, each with the columns that CIDEr's length penalty decides."""
    tokenizer = task.job.lineage.get("vocabulary.tokenizer", "words")
    evaluation = Evaluation(corpus.split("test"), tokenizer)
    for row in tested_rows(task):
        if row.model == "human":
            yield row
            continue
        folder = task.folders("captions")[f"{row.model}-seed{row.seed}"]
        cell = read_selection(folder)["chosen"][row.method]
        system = read_captions(folder, cell, evaluation.ids)
        yield row._replace(cautions=columns_decided_by_length(evaluation, system))


def _cautions(task: Task, corpus: Corpus, tested: Sequence[Row]) -> Iterator[Caution]:
    """Yield the study's list: first about the data, then all scores, then single runs."""
    yield from map(Caution, data_cautions(task.folder("corpus"), corpus, task.job.lineage))
    yield from map(Caution, base_cautions(task))
    yield from map(Caution, score_cautions(task, corpus))
    for run in task.params.runs:
        yield from _length_cautions(run, tested)
    for run in task.params.runs:
        models = [folder for role in _TRAINED for folder in of_run(task, role, run)]
        for text in training_cautions(models, task.folders("captions")[run]):
            yield Caution(text, run)
        for text in empty_model_cautions(task.folders("val_captions")[run]):
            yield Caution(text, run)


def _length_cautions(run: str, tested: Sequence[Row]) -> Iterator[Caution]:
    """Yield one caution for all the run's methods whose CIDEr is decided by their length."""
    rows = [row for row in tested if f"{row.model}-seed{row.seed}" == run]
    for score in ("cider", "set_cider"):
        causes = {row.method: row.cautions[score] for row in rows if score in row.cautions}
        if not causes:
            continue
        first, *others = causes
        text = f"{run}, {first}: {causes[first]}"
        if others:
            text += f" Length also decides that of {', '.join(others)}."
        yield Caution(text, run)


def _printed_cautions(cautions: Sequence[Caution]) -> list[str]:
    """Return the lines that stand under the closing table."""
    if not cautions:
        return []
    of_study = [caution.text for caution in cautions if caution.run is None]
    of_runs = [caution.text for caution in cautions if caution.run is not None]
    texts = of_study + of_runs[:_MOST_PRINTED]
    if hidden := of_runs[_MOST_PRINTED:]:
        texts.append(f"And {len(hidden)} more about single runs, in results/summary/warnings.json.")
    return ["", "Cautions:", *(f"- {text}" for text in texts)]
