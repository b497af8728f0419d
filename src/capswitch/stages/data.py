"""Stage `data`: generate or download a data set. A user's own is at most unpacked."""

from capswitch.config.locations import find_source
from capswitch.core.files import write_document
from capswitch.data.downloads import DOWNLOADS, fetch
from capswitch.data.scenes import write_scenes
from capswitch.stages.shared.task import Task


def run(task: Task) -> None:
    data = task.params.data
    if data.content:
        write_document(task.out / "source.json", "source", {"content": data.content})
        source = find_source(str(task.context.data_path), task.context.image_root)
        if source.pictures_inside():
            source.unpacked(task.out / "files")
    elif "scenes" in data.model_fields_set:
        write_scenes(task.out / "files", data.scenes.model_dump(), data.scenes.seed)
    else:
        fetch(DOWNLOADS[data.name], task.out / "files")
