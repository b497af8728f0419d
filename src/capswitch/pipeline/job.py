"""A job: one step with its parameters, and its place in the workspace."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from capswitch.pipeline.digests import digest_of

RESULTS = Path("results")
# Beside the results, so that finished work moves there in one rename. DVC does not track it.
UNFINISHED = RESULTS / ".unfinished"
EMBEDDINGS = RESULTS / ".embeddings"  # DVC does not track it, and it can be deleted
SCRATCH = Path(".capswitch")
# The stages whose work is too dear to discard without a word.
COSTLY_STAGES = ("features", "ce", "rl", "retrain")
# The steps that several processes can share.
_SHARED_STEPS = (".train:train", ".features:extract", ".features:extract_whole")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


@dataclass(frozen=True)
class Need:
    job: str  # its id
    fingerprint: str
    only: str | None = None  # the one file that is read, if not all


@dataclass(frozen=True)
class Job:
    stage: str
    name: str  # such as 'att2in-seed0'; empty where a stage has one job
    entries: list[str]  # the step's 'module:function', then what it takes from tables
    params: dict[str, Any]  # all that the step can read of params.yaml
    code: dict[str, str]  # digests, by module
    needs: dict[str, Need]  # by role
    lineage: dict[str, Any]  # its parameters and those of every job before it, by dotted key
    copies: list[str] = field(default_factory=list)  # outputs that also stand directly in results/

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.name}" if self.name else self.stage

    @property
    def folder(self) -> Path:
        return RESULTS / self.id

    @property
    def stamp(self) -> Path:
        return self.folder / f"{self.fingerprint}.stamp"

    @cached_property
    def recipe(self) -> str:
        """What the job does with its inputs."""
        return digest_of([self.entries, self.params, self.code])

    @cached_property
    def fingerprint(self) -> str:
        return digest_of([self.id, self.recipe, {r: asdict(n) for r, n in self.needs.items()}])

    @property
    def unfinished(self) -> Path:
        """Holds a work folder for each fingerprint and set of inputs that was begun."""
        return UNFINISHED / self.id

    @property
    def lock(self) -> Path:
        return SCRATCH / "locks" / self.id.replace("/", "-")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Job":
        needs = {role: Need(**need) for role, need in values["needs"].items()}
        return cls(**{**values, "needs": needs})


@dataclass(frozen=True)
class Context:
    """How and where jobs run. None of it is in a fingerprint, so changing it reruns nothing."""

    device: str
    threads: int
    save_every_seconds: float
    data_path: str | None
    image_root: str | None
    backbone: str
    commit: str | None = None
    has_images: bool = True
    places: dict[str, str] = field(default_factory=dict)  # the paths of what counts by its digest
    processes: int = 1

    def processes_of(self, job: Job) -> int:
        return self.processes if job.entries[0].endswith(_SHARED_STEPS) else 1


@dataclass(frozen=True)
class Task:
    """What a step is handed."""

    job: Job
    context: Context
    out: Path  # where to write; it holds what an interrupted attempt left
    notes: dict[str, Any] = field(default_factory=dict)  # for the record, such as the device
    rank: int | None = None  # set in each of several processes

    @property
    def params(self) -> dict[str, Any]:
        return self.job.params

    def input(self, role: str) -> Path:
        need = self.job.needs[role]
        return RESULTS / need.job / (need.only or "")
