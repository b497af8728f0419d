"""A job, as its rule describes it, and the task that its stage is handed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import read_document
from capswitch.metrics.availability import obstacle

RESULTS = Path("results")
EMBEDDINGS = RESULTS / ".embeddings"  # DVC does not track it, and it can be deleted
SCRATCH = Path(".capswitch")
HUMAN = "human"  # in place of a run's name, for the job that scores references as captions
Lineage = Mapping[str, Any]  # the parameters of a job and of all before it, by dotted key
# The jobs of two chains that can run at once: the captioner, and the models that measure it.
_SIDE_BY_SIDE = (
    *("ce", "rl", "finetune", "decode_val", "score_val"),
    *("retriever", "matcher", "listener", "score_test/human"),
)


@dataclass(frozen=True)
class Job:
    """One run of a stage: what it is asked, and what it reads. Its record stores this."""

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
        """The parent of each attempt's folder. One rename makes an attempt the job's result."""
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
    uncommitted: list[str] | None = None  # how the study differs from that commit
    classifier_gigabytes: float = 4
    side_threads: int | None = None  # for the jobs that can run side by side; None: `threads`
    jobs_per_gpu: int = 1  # a job waits while each GPU has so many, of any study

    def place(self, name: str) -> str:
        """Return the path behind a digest. Any other name, such as a Hub model's, stays."""
        return self.places.get(name, name)

    def threads_of(self, job_id: str) -> int:
        """Return the job's threads. Small models gain more from a second job beside them."""
        is_side = job_id.partition("/")[0] in _SIDE_BY_SIDE or job_id in _SIDE_BY_SIDE
        return self.side_threads if is_side and self.side_threads else self.threads

    def processes_of(self, job: Job) -> int:
        """Return the number of processes that share the job's work."""
        only_copies = job.params.get("base") or job.params.get("features", {}).get("path")
        is_chat = "tokens" in job.inputs  # only its last layer trains
        if only_copies or is_chat or job.stage not in ("features", "ce", "rl"):
            return 1
        return self.processes

    def missing_metrics(self, job: Job, only: Iterable[str] | None = None) -> dict[str, str]:
        """Return the job's metrics that this machine cannot compute, each with the reason."""
        settings = dict(job.params.get("evaluate", {}))
        requested = [*settings.pop("metrics", ()), *job.params.get("curve_metrics", ())]
        places = {key: self.place(value) for key, value in settings.items() if value}
        metrics = (name for name in requested if only is None or name in only)
        found = {name: obstacle(name, places, self.has_images) for name in metrics}
        return {name: reason for name, reason in found.items() if reason}


class Finished(NamedTuple):
    """An earlier job, with the notes from its record."""

    job: Job
    notes: dict[str, Any]


@dataclass(frozen=True)
class Task:
    """A job that is being carried out. A `role` is the name of an input in its rule."""

    job: Job
    context: Context
    out: Path  # where to write; it holds what an interrupted attempt left
    notes: dict[str, Any] = field(default_factory=dict)  # for the record, such as the device
    rank: int | None = None  # set in each of several processes
    history: Mapping[str, Finished] = field(default_factory=dict)  # all that a conclusion rests on

    def has(self, role: str) -> bool:
        return role in self.job.inputs

    def file(self, role: str) -> Path:
        (file,) = self.job.inputs[role]
        return Path(file)

    def folder(self, role: str) -> Path:
        return self.file(role).parent

    @property
    def captioner_features(self) -> str:
        """The role of the features that the captioner reads: its own, or else the study's."""
        return next(filter(self.has, ("tokens", "model_features")), "features")

    def folders(self, role: str) -> dict[str, Path]:
        """Return the folders of a list of inputs, by their jobs' names."""
        folders = (Path(file).parent for file in self.job.inputs.get(role, ()))
        return {folder.name: folder for folder in folders}

    def pictures(self, ids: Iterable[str] | None = None) -> dict[str, Path]:
        """Return the image files by id. Raise if one has changed since the corpus was made."""
        root = Path(self.context.image_root or RESULTS / "data" / "files")
        listed = read_document(self.file("images"), "images")["images"]
        image_ids = listed if ids is None else ids
        paths = {image: root / listed[image]["file"] for image in image_ids if image in listed}
        digests = Digests()
        changed = [
            path for image, path in paths.items() if digests.of(path) != listed[image]["digest"]
        ]
        if changed:
            raise CapswitchError(f"{some(changed)} changed during the run. Run again.")
        return paths
