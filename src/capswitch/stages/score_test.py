"""Stage `score_test`: all metrics, for a run's chosen cells or for one reference of each image."""

from typing import Any

from capswitch.core.files import write_document
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import SCORES, STATISTICS
from capswitch.stages.shared.scoring import evaluation_of, score_decoded, write_scores
from capswitch.stages.shared.task import Task


def run(task: Task) -> None:
    if task.has("captions"):
        score_decoded(task)
    else:
        _score_human(task)


def _score_human(task: Task) -> None:
    human = evaluation_of(Inputs(task), "test").human()
    if human is None:
        note = {"human": "it needs images with two or more references."}
        write_document(task.out / SCORES, "scores", {"systems": {}, "unavailable": note})
        write_document(task.out / STATISTICS, "statistics", {"ids": [], "systems": {}})
    else:
        description: dict[str, Any] = {"method": "human", "base": None, "settings": {}}
        write_scores(task, human[0], {"human": human[1]}, {"human": description})
