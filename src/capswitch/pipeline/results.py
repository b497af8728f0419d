"""The files in which jobs keep captions and scores."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capswitch.files import read_document, write_json
from capswitch.pipeline.job import RESULTS

SCORES = "scores.json"
STATISTICS = "statistics.json"
SETS = "sets"  # a folder beside the single captions
GRID = "finetune"  # in a comparison's folder: the classifiers of its switch
TABLE = "table.txt"
REPORT = RESULTS / "report" / "report.html"


def coco_results(ids: Sequence[str], captions: Sequence[str]) -> list[dict[str, Any]]:
    """COCO's tools want numbers. Ids such as '007' stay text."""
    numeric = all(each.isascii() and each.isdigit() and str(int(each)) == each for each in ids)
    pairs = zip(ids, captions, strict=True)
    return [{"image_id": int(n) if numeric else n, "caption": caption} for n, caption in pairs]


def write_captions(folder: Path, system: str, ids: Sequence[str], captions: Sequence[str]) -> None:
    write_json(folder / f"{system}.json", coco_results(ids, captions))


def read_captions(folder: Path, system: str, ids: Sequence[str]) -> list[str]:
    results = json.loads((folder / f"{system}.json").read_bytes())
    by_image = {str(result["image_id"]): result["caption"] for result in results}
    return [by_image[image] for image in ids]


def write_sets(
    folder: Path, system: str, ids: Sequence[str], sets: Sequence[Sequence[str]]
) -> None:
    """As COCO results too, with several entries for each image."""
    repeated = [image for image, group in zip(ids, sets, strict=True) for _ in group]
    write_captions(folder / SETS, system, repeated, [each for group in sets for each in group])


def read_sets(folder: Path, system: str, ids: Sequence[str]) -> list[list[str]]:
    by_image: dict[str, list[str]] = {image: [] for image in ids}
    for result in json.loads((folder / SETS / f"{system}.json").read_bytes()):
        by_image[str(result["image_id"])].append(result["caption"])
    return list(by_image.values())


def read_scores(folder: Path, method: str | None = None) -> dict[str, dict[str, Any]]:
    """By system's name: its `system`, its `scores` and a few `samples`."""
    systems: dict[str, dict[str, Any]] = read_document(folder / SCORES, "scores")["systems"]
    return {n: each for n, each in systems.items() if method in (None, each["system"]["method"])}


def setting_columns(settings: dict[str, Any]) -> dict[str, Any]:
    """The rate and beta' have columns of their own, and any others share one."""
    others = dict(settings)
    own = {key: others.pop(key, None) for key in ("lr", "beta_prime")}
    return own | {"settings": json.dumps(others, sort_keys=True) if others else None}


def closing_words(tracked: bool) -> str:
    table = (RESULTS / "summary" / TABLE).read_text()
    runs = json.loads((RESULTS / "summary" / "metrics.json").read_bytes())
    exported = [folder for run in runs if (folder := RESULTS / "export" / run).is_dir()]
    lines = [
        f"\nTest split, each method's cell chosen on validation:\n\n{table}",
        f"Every combination: {RESULTS / 'summary.csv'}",
        f"Test captions:     {RESULTS / 'decode_test'}",
        *(f"Caption a picture: capswitch caption {model} FILE" for model in exported[:1]),
    ]
    if REPORT.exists():
        lines.insert(1, f"The report:        {REPORT}")
    if tracked:
        server = "MLFLOW_TRACKING_URI" in os.environ
        lines.append(f"Compare runs:      {'on your MLflow server' if server else 'mlflow ui'}")
    return "\n".join(lines)
