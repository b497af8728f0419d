"""Stage `score_val`: the quick metrics, for every cell."""

from capswitch.stages.shared.scoring import score_decoded
from capswitch.stages.shared.task import Task


def run(task: Task) -> None:
    score_decoded(task)
