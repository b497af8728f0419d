"""What a finished job leaves beside its outputs: a record of how they were made, and a stamp.

The record is the truth. The stamp is its shadow for Snakemake, which deletes it at will.
"""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from capswitch.files import read_document, write_document
from capswitch.pipeline.digests import Digests, digest_of, file_digest
from capswitch.pipeline.job import RESULTS, Job, Need

RECORD = "record.json"
_STAMP_EPOCH = 1_000_000_000  # September 2001
_DAY = 86_400


@dataclass(frozen=True)
class Record:
    job: Job
    made: dict[str, str]  # a digest for each output
    read: dict[str, str]  # a digest for each input, by role
    notes: dict[str, Any]  # the time taken, the device, the commit, versions

    @classmethod
    def find(cls, folder: Path) -> "Record | None":
        if not (folder / RECORD).is_file():
            return None
        values = read_document(folder / RECORD, "record")
        return cls(Job.from_dict(values["job"]), values["made"], values["read"], values["notes"])

    def digest(self, need: Need | None = None) -> str:
        """The same parameters can give other weights, so later jobs record this too."""
        return self.made[need.only] if need and need.only else digest_of(self.made)

    def _places(self) -> dict[Path, str]:
        places = {self.job.folder / name: digest for name, digest in self.made.items()}
        return places | {RESULTS / name: self.made[name] for name in self.job.copies}

    def missing(self) -> list[Path]:
        return [path for path in self._places() if not path.exists()]

    def altered(self, digests: Digests) -> list[Path]:
        places = self._places()
        return [path for path in places if path.exists() and digests.of(path) != places[path]]

    def is_whole(self, digests: Digests) -> bool:
        return not self.missing() and not self.altered(digests)

    def follows_from(self, records: Mapping[str, "Record"]) -> bool:
        """Whether it was made from exactly what these jobs made."""
        return all(
            need.job in records and records[need.job].digest(need) == self.read[role]
            for role, need in self.job.needs.items()
        )

    def write(self, folder: Path) -> None:
        for older in folder.glob("*.stamp"):
            older.unlink()
        write_document(folder / RECORD, "record", asdict(self))
        write_document(
            folder / self.job.stamp.name, "stamp", {"made": self.digest(), "read": self.read}
        )


def all_records() -> dict[str, Record]:
    """Every finished job under results/, whether params.yaml still asks for it or not."""
    paths = [*RESULTS.glob(f"[!.]*/{RECORD}"), *RESULTS.glob(f"[!.]*/*/{RECORD}")]
    found = (Record.find(path.parent) for path in sorted(paths))
    return {record.job.id: record for record in found if record}


def backdate(stamp: Path, depth: int) -> None:
    """Make a stamp older than those after it, so that real file times decide nothing.

    The time varies with the content, since DVC's hash cache goes by inode, size and time.
    """
    offset = int(file_digest(stamp), 16) % (_DAY * 10**6)
    time_ns = (_STAMP_EPOCH + 2 * _DAY * depth) * 10**9 + offset * 10**3
    if stamp.stat().st_mtime_ns != time_ns:
        os.utime(stamp, ns=(time_ns, time_ns))
