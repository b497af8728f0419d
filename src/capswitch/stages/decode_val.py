"""Stage `decode_val`: captions from every system."""

from capswitch.stages.shared.generate import generate_all
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import list_systems
from capswitch.stages.shared.systems import all_systems
from capswitch.stages.shared.task import Task


def run(task: Task) -> None:
    inputs = Inputs(task)
    list_systems(task.out, "val", generate_all(inputs, all_systems(inputs), "val", task.out))
