"""A job's record: what it was asked, what it read and what it made."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from capswitch.core.digests import Digests, digest_of
from capswitch.core.files import damaged, read_document, write_document
from capswitch.provenance import migration
from capswitch.provenance.user_files import UserFile
from capswitch.stages.shared.task import RESULTS, Job

RECORD = "record.json"
FOLDER_CONTENTS = "inside"  # a note: the files in each folder that the job made
USER_FILES = "user_files"  # a note: the files that its plug-ins and retriever read
# These inputs count alone. Any other stands for its job's whole folder, as weights.safetensors
# does for the vocabulary beside it, and grid.json for the classifiers that it lists.
_READ_ALONE = (
    "corpus.json",
    "vocabulary.json",
    "images.json",
    "names.json",
    "features.h5",
    "selection.json",
    "rl.json",
)
InputDigests = dict[str, str | None]  # a digest by path; None for what has not been made


@dataclass(frozen=True)
class Record:
    """The content of a record.json."""

    job: Job
    read: InputDigests  # its inputs
    made: dict[str, str] = field(default_factory=dict)  # a digest of each output, by its name
    notes: dict[str, Any] = field(default_factory=dict)  # the time, the device, the commit

    @classmethod
    def find(cls, folder: Path, name: str = RECORD) -> "Record | None":
        """Return the folder's record in the present format, or None. Refuse a damaged one."""
        if not (folder / name).is_file():
            return None
        values = read_document(folder / name, "record")
        try:
            if "code" in values["job"]:  # only format 1 has that
                values = migration.record(values)
            record = cls.from_dict(migration.with_equal_versions(values))
            record._check_shape(is_finished=name == RECORD)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise damaged(folder / name, repr(error).partition("\n")[0]) from None
        return record

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Record":
        """Return the record with these values, as they are read from JSON."""
        job = Job(**values["job"])
        return cls(job, dict(values["read"]), dict(values["made"]), dict(values["notes"]))

    def _check_shape(self, *, is_finished: bool) -> None:
        """Use each value as later code will, so that damage raises here and not there."""
        _ = self.job.needs, self.job.folder
        _SHAPE.validate_python({**vars(self), "job": vars(self.job)})
        if is_finished:
            float(self.notes["seconds"])
        for entry in self.user_files:
            _ = entry["origin"], Path(entry["path"]), entry["digest"]

    def write(self, folder: Path, name: str = RECORD) -> None:
        write_document(folder / name, "record", asdict(self))

    @property
    def digest(self) -> str:
        """Return one digest of all its outputs.

        Later jobs go by this, since the same parameters can give other weights.
        """
        return digest_of(self.made)

    @property
    def user_files(self) -> list[UserFile]:
        """Return the files that the job's plug-ins and retriever read."""
        return list(self.notes.get(USER_FILES, ()))

    def _digests_by_path(self) -> dict[Path, str]:
        """Return the recorded digest of each output, and of its copy in results/ if it has one."""
        in_folder = {self.job.folder / name: digest for name, digest in self.made.items()}
        return in_folder | {RESULTS / name: self.made[name] for name in self.job.copies}

    def missing(self) -> list[Path]:
        """Return the outputs that are gone."""
        return [path for path in self._digests_by_path() if not path.exists()]

    def altered(self, digests: Digests) -> list[Path]:
        """Return the outputs whose content has changed. A file added to a folder does not count."""

        def present_digest(path: Path) -> str:
            names = self.notes.get(FOLDER_CONTENTS, {}).get(path.name)
            if names is None:
                return digests.of(path)
            return digests.files(path, (name for name in names if (path / name).is_file()))

        return [
            path
            for path, recorded in self._digests_by_path().items()
            if path.exists() and present_digest(path) != recorded
        ]


_SHAPE = TypeAdapter(Record)


def record_of(job_id: str) -> Record | None:
    """Return the job's record, or None if it has never finished."""
    return Record.find(RESULTS / job_id)


def input_digests(job: Job, find: Callable[[str], Record | None] = record_of) -> InputDigests:
    """Return a digest of each input that the job would read now, from its maker's record."""
    records = {RESULTS / need: find(need) for need in job.needs}
    read = InputDigests()
    for file in map(Path, chain.from_iterable(job.inputs.values())):
        record = records[file.parent]
        if file.name in _READ_ALONE:
            read[str(file)] = record.made.get(file.name) if record else None
        else:
            read[str(file.parent)] = record.digest if record else None
    return read


def all_records() -> dict[str, Record]:
    """Return the record of every finished job by its id, also if params.yaml has dropped it."""
    paths = [*RESULTS.glob(f"[!.]*/{RECORD}"), *RESULTS.glob(f"[!.]*/*/{RECORD}")]
    records = (Record.find(path.parent) for path in sorted(paths))
    return {record.job.id: record for record in records if record}
