"""Stage `features`: run the backbone over every image, or copy features that the user has."""

from pathlib import Path

from capswitch.core.files import read_document
from capswitch.data.features.backbone import Backbone, backbone_class
from capswitch.data.features.extraction import extract_features
from capswitch.data.features.importing import import_features
from capswitch.stages.shared.inputs import take_device
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.task import Task


def run(task: Task) -> None:
    settings, context, store = task.params.features, task.context, task.out / "features.h5"
    if settings.path:
        names = read_document(task.file("names"), "names")["files"]
        boxes, tags = (
            Path(context.place(n)) if n else None for n in (settings.boxes, settings.tags)
        )
        origin = {"backbone": None, "imported": settings.path}
        source = Path(context.place(settings.path))
        import_features(names, source, boxes, task.pictures(), store, origin, tags)
        return
    extract_features(
        _backbone(task),
        task.pictures(),
        store,
        batch_size=settings.batch_size,
        save_every_seconds=context.save_every_seconds,
        shards=context.processes,
        only=task.rank,
    )
    task.pictures()  # they must not have changed meanwhile


def _backbone(task: Task) -> Backbone:
    settings, device = task.params.features, take_device(task)
    place = task.context.place(settings.backbone)
    if "grid" in settings.model_fields_set:
        revision = None
        if settings.backbone != "pixels":
            revision = job_revision(task, settings.backbone, "features.backbone")
        sizes = settings.image_size, settings.grid
        build = backbone_class(place)
        backbone: Backbone = build(place, *sizes, device, task.params.precision, revision)
    else:  # the study's base is a pretrained captioner, whose encoder keeps all its tokens
        revision = job_revision(task, settings.backbone, "base")
        build = backbone_class(place, of_captioner=True)
        backbone = build(place, None, 1, device, "float32", revision)
    backbone.name = settings.backbone  # a folder is recorded by its digest, not its path
    return backbone
