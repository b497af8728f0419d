"""Stage `data`: generate or download a data set. A user's own stays where it is."""

from capswitch.core.files import write_document
from capswitch.data.downloads import DOWNLOADS, fetch
from capswitch.data.scenes import write_scenes
from capswitch.stages.shared.task import Task


def run(task: Task) -> None:
    data = task.params.data
    if data.content:
        write_document(task.out / "source.json", "source", {"content": data.content})
    elif "scenes" in data.model_fields_set:
        write_scenes(task.out / "files", data.scenes.model_dump(), data.scenes.seed)
    else:
        fetch(DOWNLOADS[data.name], task.out / "files")
