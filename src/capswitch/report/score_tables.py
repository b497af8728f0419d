"""The report's tables of scores, settings and costs."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import pandas as pd

from capswitch.metrics.uncertainty import RESAMPLES
from capswitch.report.formats import LENGTH_PENALTY, Cell, Table, note
from capswitch.report.names import (
    SET_SCORES,
    decimals,
    method_name,
    model_name,
    number,
    score_labels,
)
from capswitch.report.report_data import ReportData, Work
from capswitch.switch.selection import DISTILLED, RERANKED

LEADING_SCORES = ("cider", "judge_r_at_1", "r_at_1", "unique_1", "unique_s", "length")


def _with_interval(line: Any) -> Cell:
    score = line["score"]
    spread = "" if pd.isna(line["sd"]) else f" ± {number(score, line['sd'])}"
    ends = [] if pd.isna(line["low"]) else [number(score, line[end]) for end in ("low", "high")]
    detail = " to ".join(ends)
    if pd.notna(line["caution"]):
        detail += f", {LENGTH_PENALTY}"
    return Cell(number(score, line["mean"]) + spread, detail)


def _against_base(data: ReportData, line: Any) -> Cell:
    base_line = data.estimate(line["model"], line["base"], line["score"])
    if base_line is not None and (pd.notna(line["caution"]) or pd.notna(base_line["caution"])):
        return Cell("no test", LENGTH_PENALTY)
    if pd.isna(line["p"]):
        return Cell("")
    p = "p < 0.001" if line["p"] < 0.001 else f"p = {line['p']:.3f}"
    keys, places = ("difference", "difference_low", "difference_high"), decimals(line["score"])
    difference, low, high = (f"{line[key]:+.{places}f}" for key in keys)
    return Cell(difference, f"{low} to {high}, {p}", strong=line["p"] < 0.05)


def _table(
    data: ReportData,
    name: str,
    scores: Sequence[str],
    remark: str,
    cell: Callable[[Any], Cell] = _with_interval,
    timed: bool = False,
) -> Table:
    shown, rows = [score for score in scores if data.has(score)], []
    for (model, method), group in data.by_method(data.estimates):
        lines = {line["score"]: line for line in group.to_dict("records")}
        cells = [cell(lines[score]) if score in lines else Cell("") for score in shown]
        if any(each.text for each in cells):
            came = " (as it came)" * (method == data.untouched)
            label = Cell(method_name(method) + came, strong=method == data.featured)
            seconds = data.decoding.get((model, method))
            cost = Cell("" if seconds is None else f"{1000 * seconds / data.sizes['test']:.1f}")
            rows.append([Cell(model_name(model)), label, *cells, *[cost] * timed])
    headings = ["Model", "Method", *(score_labels()[n] for n in shown), *["Decoding, ms"] * timed]
    return Table(name, remark, headings, rows, labels=2)


def score_tables(data: ReportData) -> list[Table]:
    seeds = int(data.estimates["seeds"].max())
    over = f"Mean ± standard deviation of {seeds} seeds" if seeds > 1 else "One seed"
    has, ran = data.has, set(data.estimates["method"])
    main = note(
        f"Test split, each method's setting chosen on validation. {over}, with the 95% bootstrap "
        "interval over images, which leaves out the luck of training. R@K is the percentage of "
        f"captions that rank their own image that high among {data.sizes['test']:,}.",
        has("chair_i") * "CHAIRi is the percentage of named objects that are invented.",
        ("human" in ran) * "Human is one reference of each image, scored against the others.",
        bool(data.decoding)
        * "Decoding is the time for an image, given its features. Other jobs may have slowed it.",
    )
    paired = note(
        "Each method minus RL.",
        ("ce" in ran) * "RL itself is set against CE.",
        any("+" in method for method in ran) * "A change to another model is set against that one.",
        f"p is from a paired test with {RESAMPLES:,} shuffles, not corrected for the number of "
        "tests. Bold is below 0.05.",
    )
    quality = note(
        any(has(score) for score in score_labels("quality") if "_like" in score)
        * "A name that ends in -like is the published formula with another model, and cannot be "
        "compared with published values.",
        has("tiger_like") * "TIGEr-like sees the same features as the captioners do.",
    )
    words = note(
        "Rep counts repeated n-grams.",
        has("oor_number") * "OOR counts words in none of the image's references.",
        has("oor_rank") * "Its rank is their mean rank by frequency in training.",
    )
    new_words = note(
        has("recovered")
        * "A recovered word is one that the base says for no test image; it is supported if a "
        "reference has it. Coverage is the share of references that have one of a caption's "
        "recovered words.",
        has("vaguer_than_references")
        * "A caption is vaguer if a noun gives way to its hypernym in WordNet, as 'sheep' does to "
        "'animal', and sharper in the opposite case.",
    )
    recalls = has("judge_r_at_1") * "The judge is a pretrained model with no part in the study."
    sets = note(
        "Test split. A set is independent samples at temperature 1, unless the method is a way of "
        "sampling.",
        (RERANKED in ran) * "For reranked it is the best candidates.",
        "Accuracy is the mean over the set. Lower mBLEU-4 is more diverse. People's references are "
        "scored against each other.",
        has("human_distance") * "The distance is to the human curve, in set CIDEr and self-CIDEr.",
    )
    leading, counts = LEADING_SCORES[:3], LEADING_SCORES[3:]
    own, tested = ["chair_i", *score_labels("main")], ["bleu_4", "meteor", "spice", "object_recall"]
    return [
        _table(data, "main", [*leading, *counts, *own], main, timed=bool(data.decoding)),
        _table(data, "paired", [*leading, *tested, *own], paired, partial(_against_base, data)),
        _table(data, "retrieval", sorted(score_labels("retrieval"), key=lambda n: n[0]), recalls),
        _table(data, "quality", list(score_labels("quality")), quality),
        _table(data, "words", [n for n in score_labels("words") if n not in counts], words),
        _table(data, "new_words", list(score_labels("new_words")), new_words),
        _table(data, "objects", list(score_labels("objects")), _objects_note(data)),
        _table(data, "sets", list(SET_SCORES), sets),
    ]


def _objects_note(data: ReportData) -> str:
    source = "".join(data.estimates[data.estimates["score"] == "chair_i"]["signature"][:1])
    rough = "So an object may be there and still count as invented."
    return note(
        "CHAIRs is the percentage of captions that name an object which the image lacks, and "
        "CHAIRi that of all named objects. Saying less lowers both, and object recall too.",
        "The image's objects are those that its references name",
        "or its instance annotations have."
        if "+instances" in source
        else f"or a detector finds, as there are no instance annotations. {rough}"
        if "+detector" in source
        else f"and no others, as there are no instance annotations. {rough}",
    )


def grid_table(data: ReportData) -> Table:
    cells = data.summary[data.summary["split"] == "val"].copy()
    cells.loc[cells["method"].isin([RERANKED, DISTILLED]), ["lr", "beta_prime"]] = (
        None  # those of the chosen switch
    )
    cells = pd.concat(rows for _, rows in data.by_method(cells))
    keys, scores = (
        ["model", "method", "lr", "beta_prime", "settings"],
        ["cider", "r_at_1", "unique_1"],
    )
    scores += filter(data.has, ("chair_i", "set_cider", "self_cider", "human_distance"))
    rows = []
    for (model, method, *setting), seeds in cells.groupby(keys, sort=False, dropna=False):
        lr, beta_prime, others = (None if pd.isna(value) else value for value in setting)
        named = {"rate": lr, "β′": beta_prime, **json.loads(others or "{}")}
        label = ", ".join(
            f"{key.removesuffix('_weight')} {value if isinstance(value, str) else f'{value:g}'}"
            for key, value in named.items()
            if value is not None
        )
        chosen = int(seeds["selected"].sum()) if label else 0
        mark = f"{chosen} of {len(seeds)}" if len(seeds) > 1 else "yes"
        texts = [model_name(model), method_name(method), label, mark if chosen else ""]
        texts += (number(score, seeds[score].mean()) for score in scores)
        rows.append([Cell(text, strong=bool(chosen)) for text in texts])
    diverse = any(point.axis and point.method not in ("human", "dial") for point in data.points)
    rule = note(
        "Validation split, mean over seeds. A method's chosen cell has the highest R@1 of those "
        "that keep enough of the RL model's CIDEr.",
        (RERANKED in data.methods) * "For our own methods, that share has a key of its own.",
        diverse * "A method for diversity takes the cell that is nearest to the human curve.",
    )
    headings = ["Model", "Method", "Setting", "Chosen", *(score_labels()[n] for n in scores)]
    return Table("grid", rule, headings, rows, labels=4)


def cost_table(work: Sequence[Work]) -> Table:
    stages = defaultdict(list)
    for each in work:
        stages[each.stage].append(each)
    rows = []
    for stage, jobs in {**stages, "all": list(work)}.items():
        devices = sorted({job.notes.get("device", "cpu") for job in jobs})
        seconds = timedelta(seconds=round(sum(job.notes["seconds"] for job in jobs)))
        texts = [stage, ", ".join(devices), str(len(jobs)), str(seconds)]
        rows.append([Cell(text, strong=stage == "all") for text in texts])
    remark = "Each job's own time, summed. Jobs may have run side by side, or on other days."
    return Table("costs", remark, ["Stage", "Device", "Jobs", "Time"], rows, labels=2)


def provenance_tables(data: ReportData) -> list[Table]:
    signatures = data.estimates.drop_duplicates(["score", "signature"])
    scores = [
        [
            Cell(line.score + (f", {method_name(line.method)}" if line.model == "human" else "")),
            Cell(line.signature),
        ]
        for line in signatures.itertuples()
    ]
    packages = ("capswitch", "torch", "transformers")
    jobs = []
    for _, job, fingerprint, notes in data.work:
        versions = ", ".join(f"{name} {notes[name]}" for name in packages if name in notes)
        jobs.append([Cell(t) for t in (job, fingerprint, (notes["commit"] or "")[:8], versions)])
    params = [[Cell(key), Cell(str(data.params[key]))] for key in sorted(data.params)]
    comparable = "Two scores of one name are comparable if their signatures are equal."
    last = "Where models differ in a key, this is the last model's value." * (len(data.models) > 1)
    return [
        Table("signatures", comparable, ["Score", "Signature"], scores, labels=2),
        Table("jobs", "", ["Job", "Fingerprint", "Commit", "Versions"], jobs, labels=4),
        Table("parameters", last, ["Key", "Value"], params, labels=2),
    ]
