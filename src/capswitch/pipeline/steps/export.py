"""Stage `export`: a folder that is enough to caption with, and can be copied anywhere."""

import shutil

from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.systems import chosen_systems
from capswitch.switch.bundle import BACKBONE, Manifest


def export(task: Task) -> None:
    inputs, lineage = Inputs(task), task.job.lineage
    chosen = chosen_systems(inputs)
    chosen["rl"].model.save(task.out, inputs.store.origin)
    switches = {name: each for name, each in chosen.items() if each.description["base"] == "rl"}
    Manifest(
        methods={name: each.description["settings"] for name, each in switches.items()},
        default="wft_bp" if "wft_bp" in switches else list(switches)[-1],
        decode=task.params["decode"],
        tokenizer=lineage.get("vocabulary.tokenizer", "words"),
        precision=lineage["precision"],
    ).save(task.out, {name: each.classifier for name, each in switches.items()})
    if folder := task.context.places.get(inputs.store.origin["backbone"]):
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(folder, task.out / BACKBONE, ignore=hidden, dirs_exist_ok=True)
