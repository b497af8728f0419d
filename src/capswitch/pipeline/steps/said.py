"""What a system said: its captions, its sets, or both."""

from pathlib import Path

from capswitch.metrics.evaluation import System as Said
from capswitch.pipeline.results import SETS, read_captions, read_sets, write_captions, write_sets


def write_said(folder: Path, name: str, ids: list[str], said: Said) -> None:
    if said.captions:
        write_captions(folder, name, ids, said.captions)
    if said.sets:
        write_sets(folder, name, ids, said.sets)


def read_said(folder: Path, name: str, ids: list[str], base: Said | None = None) -> Said:
    file = f"{name}.json"
    captions = read_captions(folder, name, ids) if (folder / file).exists() else []
    sets = read_sets(folder, name, ids) if (folder / SETS / file).exists() else []
    return Said(captions, captions, base, sets)
