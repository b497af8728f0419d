"""The report's tables of scores, settings and costs."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd

from capswitch.report import table_notes
from capswitch.report.formats import LENGTH_PENALTY, Cell, Table
from capswitch.report.names import (
    SET_SCORES,
    decimals,
    method_name,
    model_name,
    number,
    score_labels,
)
from capswitch.report.report_data import JobRecord, ReportData
from capswitch.switch.selection import DISTILLED, RERANKED, is_contrastive

_TESTED_SCORES = ("cider", "judge_r_at_1", "r_at_1")
_SURFACE_SCORES = ("unique_1", "unique_s", "length")
LEADING_SCORES = (*_TESTED_SCORES, *_SURFACE_SCORES)


def interval_cell(estimate: Any) -> Cell:
    """Return a score's mean and standard deviation over seeds, with its interval as the detail."""
    score = estimate["score"]
    text = number(score, estimate["mean"])
    if pd.notna(estimate["sd"]):
        text += f" ± {number(score, estimate['sd'])}"
    detail = ""
    if pd.notna(estimate["low"]):
        detail = f"{number(score, estimate['low'])} to {number(score, estimate['high'])}"
    if pd.notna(estimate["caution"]):
        detail += f", {LENGTH_PENALTY}"
    return Cell(text, detail)


def _difference_cell(data: ReportData, estimate: Any) -> Cell:
    """Return a score's difference from its base's, in bold if the paired test finds it real."""
    base = data.estimate(estimate["model"], estimate["base"], estimate["score"])
    if base is not None and (pd.notna(estimate["caution"]) or pd.notna(base["caution"])):
        return Cell("no test", LENGTH_PENALTY)
    p = estimate["p"]
    if pd.isna(p):
        return Cell("")
    p_text = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    signed = f"+.{decimals(estimate['score'])}f"
    low, high = estimate["difference_low"], estimate["difference_high"]
    detail = f"{low:{signed}} to {high:{signed}}, {p_text}"
    return Cell(f"{estimate['difference']:{signed}}", detail, strong=p < 0.05)


def _score_table(
    data: ReportData,
    name: str,
    scores: Iterable[str],
    note: str,
    make_cell: Callable[[Any], Cell] = interval_cell,
    with_decoding_time: bool = False,
) -> Table:
    """Return a table of those `scores` that the study has, for each method that has any."""
    shown = [score for score in scores if data.has(score)]
    headings = ["Model", "Method", *(score_labels()[score] for score in shown)]
    if with_decoding_time:
        headings.append("Decoding, ms")
    rows, methods = [], []
    for (model, method), group in data.by_method(data.estimates):
        estimates = {record["score"]: record for record in group.to_dict("records")}
        cells = [make_cell(estimates[score]) if score in estimates else Cell("") for score in shown]
        if not any(cell.text for cell in cells):
            continue
        label = method_name(method)
        if method == data.untouched_method:
            label += " (as it came)"
        row = [Cell(model_name(model)), Cell(label, strong=method == data.featured), *cells]
        if with_decoding_time:
            seconds = data.decoding.get((model, method))
            row.append(
                Cell("" if seconds is None else f"{1000 * seconds / data.sizes['test']:.1f}")
            )
        rows.append(row)
        methods.append(method)
    return Table(name, table_notes.with_caution(note, methods), headings, rows, labels=2)


def score_tables(data: ReportData) -> list[Table]:
    """Return the tables of test scores: the main one, the paired tests, and one for each topic."""
    extras = ["chair_i", *score_labels("main")]  # the latter are plug-ins'
    main = [*LEADING_SCORES, *extras]
    paired = [*_TESTED_SCORES, "bag_r_at_1", "bleu_4", "meteor", "spice", "object_recall", *extras]
    # The judge's come first.
    retrieval = sorted(score_labels("retrieval"), key=lambda score: score.startswith("r_at"))
    words = [score for score in score_labels("words") if score not in _SURFACE_SCORES]
    table = partial(_score_table, data)
    return [
        table("main", main, table_notes.main_note(data), with_decoding_time=bool(data.decoding)),
        table("paired", paired, table_notes.paired_note(data), partial(_difference_cell, data)),
        table("retrieval", retrieval, table_notes.retrieval_note(data)),
        table("quality", score_labels("quality"), table_notes.quality_note(data)),
        table("words", words, table_notes.words_note(data)),
        table("new_words", score_labels("new_words"), table_notes.new_words_note(data)),
        table("objects", score_labels("objects"), table_notes.objects_note(data)),
        table("sets", SET_SCORES, table_notes.sets_note(data)),
    ]


def grid_table(data: ReportData) -> Table:
    """Return the validation scores of every setting that was tried, the chosen ones in bold."""
    cells = data.summary[data.summary["split"] == "val"].copy()
    # For these methods, the two settings only repeat those of the chosen switch.
    inherits = cells["method"].isin([RERANKED, DISTILLED]) | cells["method"].map(is_contrastive)
    cells.loc[inherits, ["lr", "beta_prime"]] = None
    cells = pd.concat(group for _, group in data.by_method(cells))
    scores = ["cider", "r_at_1", "unique_1"]
    scores += filter(data.has, ("chair_i", "set_cider", "self_cider", "human_distance"))
    keys = ["model", "method", "lr", "beta_prime", "settings"]
    rows = []
    for (model, method, *settings), seeds in cells.groupby(keys, sort=False, dropna=False):
        label = _settings_label(*(None if pd.isna(value) else value for value in settings))
        times_chosen = int(seeds["selected"].sum()) if label else 0
        mark = ""
        if times_chosen:
            mark = f"{times_chosen} of {len(seeds)}" if len(seeds) > 1 else "yes"
        texts = [model_name(model), method_name(method), label, mark]
        texts += [number(score, seeds[score].mean()) for score in scores]
        rows.append([Cell(text, strong=times_chosen > 0) for text in texts])
    headings = ["Model", "Method", "Setting", "Chosen"]
    headings += [score_labels()[score] for score in scores]
    return Table("grid", table_notes.grid_note(data), headings, rows, labels=4)


def _settings_label(lr: float | None, beta_prime: float | None, others_as_json: str | None) -> str:
    """Return those of a cell's settings that it has, as in 'rate 0.01, β′ 1'."""
    settings = {"rate": lr, "β′": beta_prime, **json.loads(others_as_json or "{}")}
    parts = []
    for key, value in settings.items():
        if value is not None:
            text = value if isinstance(value, str) else f"{value:g}"
            parts.append(f"{key.removesuffix('_weight')} {text}")
    return ", ".join(parts)


def cost_table(all_jobs: Sequence[JobRecord]) -> Table:
    """Return the devices and the time of each stage's jobs, and of all."""
    jobs_by_stage = defaultdict(list)
    for job in all_jobs:
        jobs_by_stage[job.stage].append(job)
    jobs_by_stage["all"] = list(all_jobs)
    rows = []
    for stage, jobs in jobs_by_stage.items():
        devices = sorted({job.notes.get("device", "cpu") for job in jobs})
        duration = timedelta(seconds=round(sum(job.notes["seconds"] for job in jobs)))
        texts = [stage, ", ".join(devices), str(len(jobs)), str(duration)]
        rows.append([Cell(text, strong=stage == "all") for text in texts])
    note = "Each job's own time, summed. Jobs may have run side by side, or on other days."
    return Table("costs", note, ["Stage", "Device", "Jobs", "Time"], rows, labels=2)


def provenance_tables(data: ReportData) -> list[Table]:
    """Return the tables that say what the report rests on: signatures, jobs and parameters."""
    return [_signatures_table(data), _jobs_table(data), _parameters_table(data)]


def _signatures_table(data: ReportData) -> Table:
    rows = []
    for estimate in data.estimates.drop_duplicates(["score", "signature"]).itertuples():
        label = estimate.score
        if estimate.model == "human":
            label += f", {method_name(estimate.method)}"
        rows.append([Cell(label), Cell(estimate.signature)])
    note = "Two scores of one name are comparable if their signatures are equal."
    return Table("signatures", note, ["Score", "Signature"], rows, labels=2)


def _jobs_table(data: ReportData) -> Table:
    packages = ("capswitch", "torch", "transformers")
    rows = []
    for _, job, fingerprint, notes in data.jobs:
        commit = (notes["commit"] or "")[:8]
        versions = ", ".join(f"{name} {notes[name]}" for name in packages if name in notes)
        rows.append([Cell(job), Cell(fingerprint), Cell(commit), Cell(versions)])
    return Table("jobs", "", ["Job", "Fingerprint", "Commit", "Versions"], rows, labels=4)


def _parameters_table(data: ReportData) -> Table:
    rows = [[Cell(key), Cell(str(data.params[key]))] for key in sorted(data.params)]
    note = ""
    if len(data.models) > 1:
        note = "Where models differ in a key, this is the last model's value."
    return Table("parameters", note, ["Key", "Value"], rows, labels=2)
