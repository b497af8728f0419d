"""A job's record: what it was asked, what it read and what it made."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from capswitch.core.digests import Digests, digest_of
from capswitch.core.files import damaged, read_document, write_document
from capswitch.provenance import migration
from capswitch.provenance.user_files import UserFile
from capswitch.stages.shared.task import RESULTS, Job

RECORD = "record.json"
INSIDE = "inside"  # a note: the files in each folder that the job made
USER_FILES = "user_files"  # a note: the files that its plug-ins and retriever read
# These inputs count alone. Any other stands for its job's whole folder, as weights.safetensors
# does for the vocabulary beside it, and grid.json for the classifiers that it lists.
_READ_ALONE = (
    *("corpus.json", "vocabulary.json", "images.json", "names.json"),
    *("features.h5", "selection.json", "rl.json"),
)
Read = dict[str, str | None]  # a digest by path; None for what has not been made


@dataclass(frozen=True)
class Record:
    job: Job
    read: Read
    made: dict[str, str] = field(default_factory=dict)  # a digest by name
    notes: dict[str, Any] = field(default_factory=dict)  # the time, the device, the commit

    @classmethod
    def find(cls, folder: Path, name: str = RECORD) -> "Record | None":
        if not (folder / name).is_file():
            return None
        values = read_document(folder / name, "record")
        try:
            if "code" in values["job"]:
                values = migration.record(values)
            record = cls.of(migration.with_equal_versions(values))
            _ = record.job.needs, record.job.folder
            _SHAPE.validate_python({**vars(record), "job": vars(record.job)})
            if name == RECORD:
                float(record.notes["seconds"])
            for entry in record.user_files:
                _ = entry["origin"], Path(entry["path"]), entry["digest"]
            return record
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise damaged(folder / name, repr(error).partition("\n")[0]) from None

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Record":
        parts = (dict(values[part]) for part in ("read", "made", "notes"))
        return cls(Job(**values["job"]), *parts)

    def write(self, folder: Path, name: str = RECORD) -> None:
        write_document(folder / name, "record", asdict(self))

    @property
    def digest(self) -> str:
        """The same parameters can give other weights, so later jobs go by this."""
        return digest_of(self.made)

    @property
    def user_files(self) -> list[UserFile]:
        return list(self.notes.get(USER_FILES, ()))

    def _places(self) -> dict[Path, str]:
        places = {self.job.folder / name: digest for name, digest in self.made.items()}
        return places | {RESULTS / name: self.made[name] for name in self.job.copies}

    def missing(self) -> list[Path]:
        return [path for path in self._places() if not path.exists()]

    def altered(self, digests: Digests) -> list[Path]:
        """A user's own file in one of its folders alters nothing."""

        def digest(path: Path) -> str:
            if (names := self.notes.get(INSIDE, {}).get(path.name)) is None:
                return digests.of(path)
            return digests.files(path, (name for name in names if (path / name).is_file()))

        places = self._places()
        return [path for path in places if path.exists() and digest(path) != places[path]]


_SHAPE = TypeAdapter(Record)


def record_of(job_id: str) -> Record | None:
    return Record.find(RESULTS / job_id)


def input_digests(job: Job, find: Callable[[str], Record | None] = record_of) -> Read:
    """What the job would read now, by the records of the jobs before it."""
    read, records = Read(), {RESULTS / need: find(need) for need in job.needs}
    for file in (Path(file) for listed in job.inputs.values() for file in listed):
        record = records[file.parent]
        if file.name in _READ_ALONE:
            read[str(file)] = record.made.get(file.name) if record else None
        else:
            read[str(file.parent)] = record.digest if record else None
    return read


def all_records() -> dict[str, Record]:
    """Every finished job under results/, whether params.yaml still asks for it or not."""
    paths = [*RESULTS.glob(f"[!.]*/{RECORD}"), *RESULTS.glob(f"[!.]*/*/{RECORD}")]
    found = (Record.find(path.parent) for path in sorted(paths))
    return {record.job.id: record for record in found if record}
