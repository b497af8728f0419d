"""Stages `score_val` and `score_test`: the chosen metrics for every decoded system."""

from collections.abc import Mapping
from typing import Any

from capswitch.files import read_document, write_document
from capswitch.metrics.columns import Columns
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.scoring import Scored, score_systems
from capswitch.pipeline.gaps import obstacles
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import SCORES, STATISTICS, coco_results
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.measures import evaluation_of
from capswitch.pipeline.steps.said import read_said
from capswitch.progress import say

_SAMPLES = 5
# On validation, only the curves of accuracy against diversity get intervals.
_KEPT_ON_VALIDATION = ("set_cider", "self_cider")


def score(task: Task) -> None:
    folder = task.input("captions")
    decoded = read_document(folder / "systems.json", "systems")
    evaluation = evaluation_of(Inputs(task), decoded["split"])
    systems: dict[str, System] = {}
    by_method: dict[str, System] = {}
    for name, description in decoded["systems"].items():
        said = read_said(folder, name, evaluation.ids, by_method.get(description["base"]))
        systems[name] = by_method[description["method"]] = said
    write_scores(task, evaluation, systems, decoded["systems"])


def score_human(task: Task) -> None:
    human = evaluation_of(Inputs(task), "test").human()
    if human is None:
        note = {"human": "it needs images with two or more references."}
        write_document(task.out / SCORES, "scores", {"systems": {}, "unavailable": note})
        write_document(task.out / STATISTICS, "statistics", {"ids": [], "systems": {}})
    else:
        description: dict[str, Any] = {"method": "human", "base": None, "settings": {}}
        write_scores(task, human[0], {"human": human[1]}, {"human": description})


def score_said(task: Task, evaluation: Evaluation, systems: Mapping[str, System]) -> Scored:
    metrics, curves = task.params["evaluate"]["metrics"], task.params.get("curve_metrics")
    return score_systems(evaluation, metrics, systems, curves)


def entries(
    evaluation: Evaluation,
    systems: Mapping[str, System],
    descriptions: Mapping[str, Any],
    scored: Scored,
) -> dict[str, Any]:
    def samples(system: System) -> list[dict[str, Any]]:
        captions = system.captions or [group[0] for group in system.sets]
        return coco_results(evaluation.ids, captions)[:_SAMPLES]

    return {
        name: {
            "system": descriptions[name],
            "scores": _values(columns),
            "signatures": {key: column.signature for key, column in columns.items()},
            "samples": samples(systems[name]),
        }
        for name, columns in scored.columns.items()
    }


def write_scores(
    task: Task,
    evaluation: Evaluation,
    systems: Mapping[str, System],
    descriptions: Mapping[str, Any],
    scored: Scored | None = None,
) -> None:
    scored = scored or score_said(task, evaluation, systems)
    for metric, reason in scored.unavailable.items():
        say(f"{task.job.id}: {metric} stays empty: {reason}")
    # These are tried again once what stops them has gone. Another fault would only come again.
    task.notes["unavailable"] = list(obstacles(task.job, task.context, list(scored.unavailable)))
    body: dict[str, Any] = {"systems": entries(evaluation, systems, descriptions, scored)}
    body["human_curve"] = {point: _values(columns) for point, columns in scored.human.items()}
    write_document(task.out / SCORES, "scores", body | {"unavailable": scored.unavailable})

    def stored(by_name: Mapping[str, Columns]) -> dict[str, Any]:
        whole = task.job.stage == "score_test"
        return {
            name: {k: c.to_dict() for k, c in columns.items() if whole or k in _KEPT_ON_VALIDATION}
            for name, columns in by_name.items()
        }

    body = {"ids": evaluation.ids, "systems": stored(scored.columns)}
    write_document(
        task.out / STATISTICS, "statistics", body | {"human_curve": stored(scored.human)}, None
    )


def _values(columns: Columns) -> dict[str, float]:
    return {key: column.value for key, column in columns.items()}
