"""Stage `data`, for a public data set."""

from capswitch.data.downloads import DOWNLOADS, fetch
from capswitch.pipeline.job import Task


def download(task: Task) -> None:
    fetch(DOWNLOADS[task.params["data"]["name"]], task.out / "files")
