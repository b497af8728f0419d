"""What each method's training took, by the jobs' records."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from capswitch.files import read_document
from capswitch.pipeline.records import Record
from capswitch.pipeline.results import GRID

_OWN_WORK = ("retrain", "aids", "listener")


def training_seconds(
    records: Mapping[str, Record], chosen: Mapping[str, Mapping[str, str]]
) -> dict[tuple[str, str], float]:
    """By model and method, over seeds. `chosen` has each run's cells by method."""
    found = defaultdict(list)
    for run, cells in chosen.items():
        for method, name in cells.items():
            if (seconds := _seconds(records, run, method, name)) is not None:
                found[run.rpartition("-seed")[0], method].append(seconds)
    return {key: fmean(values) for key, values in found.items()}


def _seconds(records: Mapping[str, Record], run: str, method: str, name: str) -> float | None:
    if method == "rl":
        return _with_own_inputs(records, f"rl/{run}") if f"ce/{run}" in records else None
    if method == "reranked":
        return _with_own_inputs(records, "listener")
    if f"retrain/{run}-{name}" in records:
        return _with_own_inputs(records, f"retrain/{run}-{name}")
    if "-lr" not in name:
        return None
    base = method.rpartition("+")[0]
    job = f"compare/{run}-{base}{'+switch' * (base == 'ce')}" if base else f"finetune/{run}"
    folder = records[job].job.folder / (GRID if base else "")
    cells = read_document(folder / "grid.json", "grid")["cells"].values()
    return float(records[job].notes["grid_seconds"]) / sum("lr" in n["settings"] for n in cells)


def _with_own_inputs(records: Mapping[str, Record], job: str) -> float:
    counted, waiting = set(), [job]
    while waiting:
        counted.add(each := waiting.pop())
        needs = (need.job for need in records[each].job.needs.values())
        waiting += (n for n in needs if n in records and records[n].job.stage in _OWN_WORK)
    return float(sum(records[each].notes["seconds"] for each in counted))
