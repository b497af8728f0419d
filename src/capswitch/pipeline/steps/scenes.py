"""Stage `data`, for generated scenes."""

from capswitch.data.scenes import write_scenes
from capswitch.pipeline.job import Task


def generate(task: Task) -> None:
    settings = task.params["data"]["scenes"]
    write_scenes(task.out / "files", settings, settings["seed"])
