"""The files in which jobs keep captions, scores and choices."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capswitch.core.files import read_document, write_document, write_json
from capswitch.metrics.evaluation import System
from capswitch.stages.shared.task import RESULTS

SCORES = "scores.json"
STATISTICS = "statistics.json"
SETS = "sets"  # a folder beside the single captions
GRID = "finetune"  # in a comparison's folder: the classifiers of its switch
TABLE = "table.txt"
DECODE_SECONDS = "decode_seconds"  # in a record's notes, by system
REPORT = RESULTS / "report" / "report.html"


def coco_results(ids: Sequence[str], captions: Sequence[str]) -> list[dict[str, Any]]:
    """COCO's tools want numbers. Ids such as '007' stay text."""
    numeric = all(each.isascii() and each.isdigit() and str(int(each)) == each for each in ids)
    pairs = zip(ids, captions, strict=True)
    return [{"image_id": int(n) if numeric else n, "caption": caption} for n, caption in pairs]


def write_captions(folder: Path, name: str, ids: Sequence[str], system: System) -> None:
    """As COCO results. Sets are too, with several entries for each image."""
    if system.captions:
        write_json(folder / f"{name}.json", coco_results(ids, system.captions))
    if system.sets:
        repeated = [image for image, group in zip(ids, system.sets, strict=True) for _ in group]
        captions = [each for group in system.sets for each in group]
        write_json(folder / SETS / f"{name}.json", coco_results(repeated, captions))


def read_captions(
    folder: Path, name: str, ids: Sequence[str], base: System | None = None
) -> System:
    def groups(path: Path) -> list[list[str]]:
        by_image = defaultdict(list)
        for result in json.loads(path.read_bytes()) if path.exists() else ():
            by_image[str(result["image_id"])].append(result["caption"])
        return [by_image[image] for image in ids if by_image]

    captions = [caption for (caption,) in groups(folder / f"{name}.json")]
    return System(captions, captions, base, groups(folder / SETS / f"{name}.json"))


def list_systems(folder: Path, split: str, descriptions: dict[str, dict[str, Any]]) -> None:
    write_document(folder / "systems.json", "systems", {"split": split, "systems": descriptions})


def read_selection(folder: Path) -> dict[str, Any]:
    """`chosen` has the name of each method's cell."""
    return read_document(folder / "selection.json", "selection")


def read_scores(folder: Path, method: str | None = None) -> dict[str, dict[str, Any]]:
    """By system's name: its `system`, its `scores` and a few `samples`."""
    systems: dict[str, dict[str, Any]] = read_document(folder / SCORES, "scores")["systems"]
    return {n: each for n, each in systems.items() if method in (None, each["system"]["method"])}


def setting_columns(settings: dict[str, Any]) -> dict[str, Any]:
    """The rate and beta' have columns of their own, and any others share one."""
    others = dict(settings)
    own = {key: others.pop(key, None) for key in ("lr", "beta_prime")}
    return own | {"settings": json.dumps(others, sort_keys=True) if others else None}
