"""The names and descriptions of MLflow's runs."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from capswitch.core.files import read_document
from capswitch.core.run_id import RunId
from capswitch.provenance.records import Record
from capswitch.stages.shared.cautions import read_cautions, read_findings
from capswitch.switch.selection import is_contrastive

LONGEST_TAG = 5000  # in characters; every store takes that many
_SYMBOLS = {"beta_prime": "β′", "detail": "d", "length_weight": "a", "listener_weight": "w"}


def cell_name(method: str, settings: Mapping[str, float | str], run: RunId, stage: str) -> str:
    """Return a name such as 'wft_bp 1e-3 β′=1 att2in', which ends in the seed unless that is 0."""
    # These build on the chosen switch, whose settings all their cells share.
    is_on_switch = stage in ("dial", "distil") or is_contrastive(method)
    inherited = ("lr", "beta_prime") if is_on_switch else ()
    words = [method]
    for key, value in settings.items():
        if key not in inherited and "_model" not in key:
            words.append(_short_setting(key, value))
    words.append(f"{run.model} seed {run.seed}" if run.seed else run.model)
    return " ".join(words)


def _short_setting(key: str, value: float | str) -> str:
    if isinstance(value, str):
        return value
    if key == "lr":
        return np.format_float_scientific(value, trim="-", exp_digits=1)
    return f"{_SYMBOLS.get(key, key)}={value:g}"


def cautions_of(run: str, done: Mapping[str, Record]) -> list[str]:
    """Return the study's cautions that concern this run, or until the summary those of the data."""
    summary = done.get("summary")
    if summary and run in summary.job.params["runs"]:
        cautions = read_cautions(summary.job.folder)
        return [caution.text for caution in cautions if caution.run in (None, run)]
    return read_findings(done["corpus"].job.folder) if "corpus" in done else []


def model_description(cautions: list[str], samples: str) -> str:
    """Return Markdown with as many cautions as fit in a tag, and then the sample captions."""
    if not cautions:
        return samples
    ending = "\n\nThere are more in the report."
    room = LONGEST_TAG - len(samples) - len(ending) - len("\n\n")
    text = "Cautions:\n"
    for caution in cautions:
        # Indented, so that Markdown shows it as it is.
        line = f"\n    {' '.join(caution.split())[:1000]}"
        if len(text) + len(line) > room:
            text += ending
            break
        text += line
    return f"{text}\n\n{samples}".rstrip()


def sample_captions(samples: list[dict[str, Any]], corpus: Record) -> str:
    """Return Markdown with each sample's file and caption, indented so that they stay text."""
    file_names = _file_names(corpus.job.folder, corpus.digest)
    lines = []
    for sample in samples:
        text = f"{file_names[str(sample['image_id'])]}: {sample['caption']}"
        lines.append(f"    {' '.join(text.split())[:500]}")
    return "Validation captions:\n\n" + "\n".join(lines)


@lru_cache(maxsize=1)
def _file_names(corpus_folder: Path, _digest: str) -> dict[str, str]:
    """Return each image's file name by its id. The digest only keeps the cache current."""
    return dict(read_document(corpus_folder / "names.json", "names")["files"])
