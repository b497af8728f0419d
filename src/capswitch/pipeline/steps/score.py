"""Stages `score_val` and `score_test`: the chosen metrics for every decoded system."""

from collections.abc import Mapping
from typing import Any

from capswitch.files import read_document, write_document
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.metrics.scoring import score_systems
from capswitch.pipeline.gaps import obstacles
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import SCORES, STATISTICS, coco_results, read_captions
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.measures import evaluation_of
from capswitch.progress import say

_SAMPLES = 5


def score(task: Task) -> None:
    folder = task.input("captions")
    decoded = read_document(folder / "systems.json", "systems")
    evaluation = evaluation_of(Inputs(task), decoded["split"])
    systems: dict[str, System] = {}
    for name, description in decoded["systems"].items():
        captions = read_captions(folder, name, evaluation.ids)
        systems[name] = System(captions, captions, systems.get(description["base"]))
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


def write_scores(
    task: Task,
    evaluation: Evaluation,
    systems: Mapping[str, System],
    descriptions: Mapping[str, Any],
) -> None:
    columns, unavailable = score_systems(evaluation, task.params["evaluate"]["metrics"], systems)
    for metric, reason in unavailable.items():
        say(f"{task.job.id}: {metric} stays empty: {reason}")
    # These are tried again once what stops them has gone. Another fault would only come again.
    task.notes["unavailable"] = list(obstacles(task.job, task.context, list(unavailable)))
    scored = {
        name: {
            "system": description,
            "scores": {key: column.value for key, column in columns[name].items()},
            "signatures": {key: column.signature for key, column in columns[name].items()},
            "samples": coco_results(evaluation.ids, systems[name].captions)[:_SAMPLES],
        }
        for name, description in descriptions.items()
    }
    write_document(task.out / SCORES, "scores", {"systems": scored, "unavailable": unavailable})
    if task.job.stage == "score_test":
        stored = {n: {key: each.to_dict() for key, each in columns[n].items()} for n in columns}
        body = {"ids": evaluation.ids, "systems": stored}
        write_document(task.out / STATISTICS, "statistics", body, indent=None)
