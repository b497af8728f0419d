"""Stage `ce`: train a new captioner with cross-entropy."""

from capswitch.stages.rl import copy_base
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import ce_options, new_captioner, train_captioner
from capswitch.training.objectives.cross_entropy import CrossEntropy


def run(task: Task) -> None:
    if task.params.base:
        copy_base(task)
        return
    inputs, ce = Inputs(task), task.params.ce
    train_captioner(inputs, new_captioner(inputs), CrossEntropy(**ce_options(ce)), ce, "ce")
