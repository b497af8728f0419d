"""Stage `summary`: the table of every combination, and what DVC shows and plots."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from capswitch.core.files import (
    FORMAT_VERSION,
    read_document,
    write_document,
    write_json,
    write_text,
)
from capswitch.report.claims import claims, correlations
from capswitch.report.estimates import estimates
from capswitch.report.names import decimals, score_labels
from capswitch.report.summary import main_table, summary_frame
from capswitch.stages.shared.outputs import TABLE, read_scores, read_selection, setting_columns
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.test_results import of_run, tested_rows, validated, validation_points
from capswitch.training.files import CURVE

_HEADLINE = ["unique_1", "cider", "r_at_1"]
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

    warnings = [*task.params.remarks, *(each for run in runs for each in _warnings(task, run))]
    write_document(task.out / "warnings.json", "warnings", {"warnings": warnings})
    printed = [main_table(summary), *(f"Warning: {each}" for each in warnings), ""]
    write_text(task.out / TABLE, "\n".join(printed))
    tested = list(tested_rows(task))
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


def _warnings(task: Task, run: str) -> Iterator[str]:
    curves = (
        each for role in ("ce", "rl", "distilled", "retrained") for each in _curves(task, role, run)
    )
    for document in (*curves, read_selection(task.folders("captions")[run])):
        yield from document["warnings"]
    if read_scores(task.folders("val_scores")[run])["rl"]["scores"]["length"] < 1:
        yield f"{run} has learnt nothing: its captions are empty. Raise ce.epochs, or add data."
