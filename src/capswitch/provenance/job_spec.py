"""A job as it is handed to its process. Editing params.yaml during a run cannot reach it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.stages.shared.task import SCRATCH, Context, Job

SPECS = SCRATCH / "jobs"


@dataclass(frozen=True)
class JobSpec:
    """All that a job's process is told. The launcher writes it into .capswitch/jobs/."""

    job: Job
    context: Context
    pinned: bool = False  # never made again
    forced: bool = False  # made again even if nothing has changed

    def write(self) -> None:
        write_document(_spec_path(self.job.id), "job", asdict(self))

    @classmethod
    def read(cls, job_id: str) -> "JobSpec":
        if not _spec_path(job_id).exists():
            raise CapswitchError(
                "capswitch's onstart handler has not run. Leave out --no-hooks, and if your "
                "Snakefile has an onstart of its own, call launcher.start() in it."
            )
        values = read_document(_spec_path(job_id), "job")
        return cls(Job(**values.pop("job")), Context(**values.pop("context")), **values)

    @classmethod
    def read_all(cls) -> list["JobSpec"]:
        return [cls.read(path.stem) for path in sorted(SPECS.glob("*.json"))]


def _spec_path(job_id: str) -> Path:
    return SPECS / f"{job_id.replace('/', '-')}.json"
