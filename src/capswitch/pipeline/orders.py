"""A job as it is handed to its process. Editing params.yaml during a run cannot reach it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from capswitch.files import read_document, write_document
from capswitch.pipeline.job import SCRATCH, Context, Job

ORDERS = SCRATCH / "orders"


@dataclass(frozen=True)
class Order:
    job: Job
    context: Context
    kept: bool = False  # pinned: never made again
    forced: bool = False  # made again even if nothing has changed

    def write(self) -> None:
        write_document(ORDERS / f"{self.job.fingerprint}.json", "order", asdict(self))

    @classmethod
    def read(cls, path: Path) -> "Order":
        values = read_document(path, "order")
        job, context = Job.from_dict(values.pop("job")), Context(**values.pop("context"))
        return cls(job, context, **values)

    @classmethod
    def read_all(cls) -> list["Order"]:
        return [cls.read(path) for path in sorted(ORDERS.glob("*.json"))]
