"""Stage `decode_val`: captions from every system."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capswitch.files import write_document
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.said import write_said
from capswitch.pipeline.steps.speaking import described, speak
from capswitch.pipeline.steps.systems import System, all_systems
from capswitch.progress import progress_bar


def decode(task: Task) -> None:
    inputs = Inputs(task)
    list_systems(task.out, "val", decode_all(inputs, list(all_systems(inputs)), "val", task.out))


def decode_all(
    inputs: Inputs, systems: Sequence[System], split: str, folder: Path
) -> dict[str, dict[str, Any]]:
    """Write each system's captions as COCO results, and return its description."""
    ids = [example.id for example in inputs.corpus.split(split)]
    with progress_bar(inputs.task.job.id, len(systems), unit="system") as bar:
        for system in systems:
            write_said(folder, system.name, ids, speak(inputs, system, split))
            bar.update()
    return {system.name: described(system, inputs.task.params) for system in systems}


def list_systems(folder: Path, split: str, descriptions: dict[str, dict[str, Any]]) -> None:
    write_document(folder / "systems.json", "systems", {"split": split, "systems": descriptions})
