"""Stage `data`, for a user's own: it stays where it is, and only its digest is kept."""

from capswitch.files import write_document
from capswitch.pipeline.job import Task


def note(task: Task) -> None:
    write_document(task.out / "source.json", "source", task.params["data"])
