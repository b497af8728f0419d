"""Stage `data`: generate or download a data set. A user's own is at most unpacked."""

from capswitch.config import schema
from capswitch.config.job_params import absent_if_true, part_of
from capswitch.config.locations import find_source
from capswitch.config.schema import Section
from capswitch.core.files import write_document
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Task

VERSION = 1
ISOLATED = True


class UserData(Section):
    content: str  # its digest, so that moving it reruns nothing


class GeneratedData(Section):
    scenes: schema.Scenes


class DownloadedData(Section):
    name: str
    training_pictures: bool = absent_if_true()


class Params(Section):
    data: UserData | GeneratedData | DownloadedData


def select(study: Study) -> Params:
    data = study.params.data
    if study.sources.data_digest:
        return Params(data=UserData(content=study.sources.data_digest))
    if data.name == "scenes":
        return Params(data=GeneratedData(scenes=data.scenes))
    return Params(data=part_of(data, DownloadedData))


def run(params: Params, task: Task) -> None:
    from capswitch.data.downloads import archives_of, fetch
    from capswitch.data.scenes import write_scenes

    data, files = params.data, task.out / "files"
    if isinstance(data, UserData):
        write_document(task.out / "source.json", "source", {"content": data.content})
        source = find_source(str(task.context.data_path), task.context.image_root)
        if source.pictures_inside():
            source.unpacked(files)
    elif isinstance(data, GeneratedData):
        write_scenes(files, data.scenes.model_dump(), data.scenes.seed)
    else:
        task.notes["downloads"] = fetch(archives_of(data.name, data.training_pictures), files)
