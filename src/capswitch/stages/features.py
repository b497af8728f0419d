"""Stage `features`: run the backbone over every image, or copy features that the user has."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from capswitch.config.job_params import ImportedFeatures, part_of
from capswitch.config.schema import Section
from capswitch.core.files import read_document
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Task

if TYPE_CHECKING:
    from capswitch.data.features.backbone import Backbone

VERSION = 1
COSTLY = True


class GridFeatures(Section):
    """A backbone's features, pooled to a grid."""

    backbone: str
    image_size: int | None
    grid: int
    batch_size: int


class EncoderFeatures(Section):
    """All tokens from the encoder of the pretrained captioner that is the study's base."""

    backbone: str
    batch_size: int


class Params(Section):
    precision: str | None = None
    features: GridFeatures | EncoderFeatures | ImportedFeatures


def select(study: Study) -> Params:
    features = study.params.features
    if study.base_makes_features:
        base = study.by_content(study.params.single_base)
        return Params(features=part_of(features, EncoderFeatures, backbone=base))
    if features.path:
        return Params(features=study.imported(features))
    return Params(
        precision=study.params.precision,
        features=part_of(features, GridFeatures, backbone=study.by_content(features.backbone)),
    )


def run(params: Params, task: Task) -> None:
    from capswitch.data.features.extraction import extract_features

    features, store = params.features, task.out / "features.h5"
    if isinstance(features, ImportedFeatures):
        copy_features(features, task, store)
        return
    extract_features(
        _backbone(features, params.precision or "float32", task),
        task.pictures(),
        store,
        batch_size=features.batch_size,
        save_every_seconds=task.context.save_every_seconds,
        shards=task.context.processes,
        only=task.rank,
    )
    task.pictures()  # raises if one has changed meanwhile


def copy_features(features: ImportedFeatures, task: Task, store: Path) -> None:
    """Copy the user's features into the store."""
    from capswitch.data.features.importing import import_features

    place = task.context.place
    names = read_document(task.file("names"), "names")["files"]
    boxes = Path(place(features.boxes)) if features.boxes else None
    tags = Path(place(features.tags)) if features.tags else None
    origin = {"backbone": None, "imported": features.path}
    # Boxes are measured alike in all splits, so without training pictures by no picture's size.
    pictures = task.pictures() if task.job.lineage.get("data.training_pictures", True) else {}
    import_features(names, Path(place(features.path)), boxes, pictures, store, origin, tags)


def _backbone(features: GridFeatures | EncoderFeatures, precision: str, task: Task) -> Backbone:
    """Return the model that makes the features: a grid backbone, or the base's image encoder."""
    from capswitch.data.features.backbone import backbone_class
    from capswitch.stages.shared.inputs import take_device

    device = take_device(task)
    place = task.context.place(features.backbone)
    if isinstance(features, GridFeatures):
        revision = None
        if features.backbone != "pixels":
            revision = job_revision(task, features.backbone, "features.backbone")
        build = backbone_class(place)
        sizes = features.image_size, features.grid
        backbone: Backbone = build(place, *sizes, device, precision, revision)
    else:
        revision = job_revision(task, features.backbone, "base")
        build = backbone_class(place, of_captioner=True)
        backbone = build(place, None, 1, device, precision, revision)
    backbone.name = features.backbone  # a folder is recorded by its digest, not its path
    return backbone
