"""The files in which jobs keep captions, scores and choices."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from capswitch.core.files import read_document, write_document, write_json
from capswitch.core.registry import trained_as
from capswitch.core.run_id import RunId
from capswitch.metrics.evaluation import System
from capswitch.stages.shared.task import RESULTS, Task

SCORES = "scores.json"
STATISTICS = "statistics.json"
SETS = "sets"  # a folder beside the single captions
GRID = "finetune"  # in a comparison's folder: the classifiers of its switch
CAPTIONS = "captions"  # in the summary's folder: the test captions, by run and method
TABLE = "table.txt"
DECODE_SECONDS = "decode_seconds"  # in a record's notes, by system
REPORT = RESULTS / "report" / "report.html"


class Description(TypedDict):
    """What made a system's captions."""

    method: str  # such as 'wft_bp'
    base: str | None  # the method that it starts from, and is compared with
    settings: dict[str, Any]  # of its cell, such as `lr`
    decoder: NotRequired[str]  # a sampler's name; the study's decoder is added when it is stored


def coco_results(ids: Sequence[str], captions: Sequence[str]) -> list[dict[str, Any]]:
    """Return the captions in COCO's format. Its tools want numeric ids, but '007' stays text."""
    numeric = all(image.isascii() and image.isdigit() and str(int(image)) == image for image in ids)
    return [
        {"image_id": int(image) if numeric else image, "caption": caption}
        for image, caption in zip(ids, captions, strict=True)
    ]


def write_captions(folder: Path, name: str, ids: Sequence[str], system: System) -> None:
    """Write a system's captions as COCO results. Its sets get several entries for each image."""
    if system.captions:
        write_json(folder / f"{name}.json", coco_results(ids, system.captions))
    if system.sets:
        repeated = [image for image, group in zip(ids, system.sets, strict=True) for _ in group]
        captions = [caption for group in system.sets for caption in group]
        write_json(folder / SETS / f"{name}.json", coco_results(repeated, captions))


def read_captions(
    folder: Path, name: str, ids: Sequence[str], base: System | None = None
) -> System:
    """Return what `write_captions` wrote. Whatever has no file is empty."""
    captions = [caption for (caption,) in _captions_by_image(folder / f"{name}.json", ids)]
    return System(captions, captions, base, _captions_by_image(folder / SETS / f"{name}.json", ids))


def _captions_by_image(path: Path, ids: Sequence[str]) -> list[list[str]]:
    if not path.exists():
        return []
    by_image = defaultdict(list)
    for result in json.loads(path.read_bytes()):
        by_image[str(result["image_id"])].append(result["caption"])
    return [by_image[image] for image in ids] if by_image else []


def list_systems(folder: Path, split: str, descriptions: Mapping[str, Description]) -> None:
    """Write systems.json, which describes each system whose captions are in the folder."""
    write_document(folder / "systems.json", "systems", {"split": split, "systems": descriptions})


def read_selection(folder: Path) -> dict[str, Any]:
    """Return selection.json: `chosen`, the name of each method's cell, and `warnings`."""
    return read_document(folder / "selection.json", "selection")


def read_scores(folder: Path, method: str | None = None) -> dict[str, dict[str, Any]]:
    """Return each system's entry by name: `system` (a Description), `scores` and `samples`."""
    entries: dict[str, dict[str, Any]] = read_document(folder / SCORES, "scores")["systems"]
    if method is None:
        return entries
    return {name: entry for name, entry in entries.items() if entry["system"]["method"] == method}


def setting_columns(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a cell's settings as table columns: `lr`, `beta_prime`, and one for all others."""
    others = dict(settings)
    columns = {key: others.pop(key, None) for key in ("lr", "beta_prime")}
    return columns | {"settings": json.dumps(others, sort_keys=True) if others else None}


def folders_of_run(task: Task, role: str, run: str) -> list[Path]:
    """Return those folders of a list of inputs that belong to the run."""
    folders = task.folders(role)
    return [folders[name] for name in folders if f"{name}-".startswith(f"{run}-")]


def validation_folders(task: Task, run: str) -> list[Path]:
    """Return the task's input folders that hold the run's validation scores."""
    roles = ("val_scores", "dial", "distilled", "compared")
    return [folder for role in roles for folder in folders_of_run(task, role, run)]


def retrained_folder(task: Task, run: RunId, cell: str) -> Path:
    """Return the input folder with the model that was trained for a comparison's cell."""
    return task.folders("retrained")[f"{run}-{trained_as(cell)}"]
