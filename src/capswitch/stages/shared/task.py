"""A job, as its rule describes it, and the task that its stage is handed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.config.job_params import JobParams
from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import read_document
from capswitch.data.corpus import Corpus
from capswitch.data.lengths import has_auto_limit, with_limits
from capswitch.metrics.availability import obstacle

RESULTS = Path("results")
EMBEDDINGS = RESULTS / ".embeddings"  # DVC does not track it, and it can be deleted
SCRATCH = Path(".capswitch")
# Two chains, which wait for nothing but the features: the captioner's, and its measures'.
_SIDE_BY_SIDE = (
    *("ce", "rl", "finetune", "decode_val", "score_val"),
    *("retriever", "matcher", "listener", "score_test/human"),
)


@dataclass(frozen=True)
class Job:
    stage: str
    name: str  # such as 'att2in-seed0'; empty where a stage has one job
    params: dict[str, Any]
    inputs: dict[str, list[str]]  # by their names in the rule
    versions: dict[str, int | str]  # of the stage, and of each component that it uses
    lineage: dict[str, Any]  # its parameters and those of every job before it, by dotted key
    fingerprint: str  # a digest of those and their versions
    copies: list[str] = field(default_factory=list)  # outputs that also stand directly in results/

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.name}" if self.name else self.stage

    @property
    def folder(self) -> Path:
        return RESULTS / self.id

    @property
    def needs(self) -> list[str]:
        """The ids of the jobs whose outputs it reads."""
        files = (Path(file) for listed in self.inputs.values() for file in listed)
        return list(dict.fromkeys(file.parent.relative_to(RESULTS).as_posix() for file in files))

    @property
    def unfinished(self) -> Path:
        """Has a folder for each attempt, which can become the job's own in one rename."""
        return RESULTS / ".unfinished" / self.id

    @property
    def lock(self) -> Path:
        return SCRATCH / "locks" / self.id.replace("/", "-")


@dataclass(frozen=True)
class Context:
    """How and where jobs run. None of it is recorded, so changing it reruns nothing."""

    device: str
    threads: int
    processes: int
    save_every_seconds: float
    data_path: str | None
    image_root: str | None
    has_images: bool
    places: dict[str, str]  # the path of each file or folder that parameters name by its digest
    plugins: list[str]
    commit: str | None = None
    classifier_gigabytes: float = 4
    side_threads: int | None = None  # for the jobs that can run side by side; None: `threads`

    def place(self, name: str) -> str:
        return self.places.get(name, name)

    def threads_of(self, job_id: str) -> int:
        """Small models gain less from more threads than from a second job beside them."""
        is_side = job_id.partition("/")[0] in _SIDE_BY_SIDE or job_id in _SIDE_BY_SIDE
        return self.side_threads if is_side and self.side_threads else self.threads

    def processes_of(self, job: Job) -> int:
        """A model or features that the user brings are only copied."""
        copied = job.params.get("base") or job.params.get("features", {}).get("path")
        copied = copied or "tokens" in job.inputs  # and a chat model's last layer needs no more
        return self.processes if job.stage in ("features", "ce", "rl") and not copied else 1

    def missing_metrics(self, job: Job, only: Iterable[str] | None = None) -> dict[str, str]:
        """Those that this machine cannot compute, with the reasons."""
        settings = dict(job.params.get("evaluate", {}))
        wanted = [*settings.pop("metrics", ()), *job.params.get("curve_metrics", ())]
        places = {key: self.place(value) for key, value in settings.items() if value}
        metrics = (name for name in wanted if only is None or name in only)
        found = {name: obstacle(name, places, self.has_images) for name in metrics}
        return {name: reason for name, reason in found.items() if reason}


class Finished(NamedTuple):
    job: Job
    notes: dict[str, Any]


@dataclass(frozen=True)
class Task:
    job: Job
    context: Context
    out: Path  # where to write; it holds what an interrupted attempt left
    notes: dict[str, Any] = field(default_factory=dict)  # for the record, such as the device
    rank: int | None = None  # set in each of several processes
    history: Mapping[str, Finished] = field(default_factory=dict)  # all that the report rests on

    @cached_property
    def params(self) -> JobParams:
        values = self.job.params
        if has_auto_limit(values):
            values = with_limits(values, Corpus.load(self.file("corpus")))
        return JobParams.declared(values)

    def has(self, role: str) -> bool:
        return role in self.job.inputs

    def file(self, role: str) -> Path:
        (file,) = self.job.inputs[role]
        return Path(file)

    def folder(self, role: str) -> Path:
        return self.file(role).parent

    def folders(self, role: str) -> dict[str, Path]:
        """Of a list of inputs, by their jobs' names."""
        return {Path(n).parent.name: Path(n).parent for n in self.job.inputs.get(role, ())}

    def pictures(self, ids: Iterable[str] | None = None) -> dict[str, Path]:
        """The image files by id, if they are still what the corpus was made from."""
        root = Path(self.context.image_root or RESULTS / "data" / "files")
        listed, digests = read_document(self.file("images"), "images")["images"], Digests()
        wanted = listed if ids is None else ids
        paths = {n: root / listed[n]["file"] for n in wanted if n in listed}
        if changed := [paths[n] for n in paths if digests.of(paths[n]) != listed[n]["digest"]]:
            raise CapswitchError(f"{some(changed)} changed during the run. Run again.")
        return paths
