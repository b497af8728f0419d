"""Read scored systems back, as the rows of the summary."""

import json
import os
from pathlib import Path
from typing import Any

from capswitch.files import read_document
from capswitch.pipeline.job import RESULTS

SCORES = "scores.json"
TABLE = "table.txt"


def read_scores(folder: Path) -> dict[str, dict[str, Any]]:
    """By system's name: its `system`, its `scores` and a few `samples`."""
    systems: dict[str, dict[str, Any]] = read_document(folder / SCORES, "scores")["systems"]
    return systems


def setting_columns(settings: dict[str, Any]) -> dict[str, Any]:
    """The rate and beta' have columns of their own, and any others share one."""
    others = dict(settings)
    own = {key: others.pop(key, None) for key in ("lr", "beta_prime")}
    return own | {"settings": json.dumps(others, sort_keys=True) if others else None}


def closing_words(tracked: bool) -> str:
    table = (RESULTS / "summary" / TABLE).read_text()
    lines = [
        f"\nTest split, each method's cell chosen on validation:\n\n{table}",
        f"Every combination: {RESULTS / 'summary.csv'}",
        f"Test captions:     {RESULTS / 'decode_test'}",
    ]
    if tracked:
        server = "MLFLOW_TRACKING_URI" in os.environ
        lines.append(f"Compare runs:      {'on your MLflow server' if server else 'mlflow ui'}")
    return "\n".join(lines)
