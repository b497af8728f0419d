"""Stage `features`: run the backbone over every image."""

from capswitch.data import BACKBONES
from capswitch.data.extraction import extract_features
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.hardware import take_device
from capswitch.pipeline.steps.pictures import pictures
from capswitch.tables import resolve


def extract(task: Task) -> None:
    settings, context = task.params["features"], task.context
    paths = pictures(task.input("images"), context)
    build = resolve(BACKBONES, context.backbone if context.backbone in BACKBONES else "huggingface")
    backbone = build(
        context.backbone,
        settings["image_size"],
        settings["grid"],
        take_device(task),
        task.params["precision"],
    )
    backbone.name = settings["backbone"]  # a folder is recorded by its digest, not its path
    extract_features(
        backbone,
        paths,
        task.out / "features.h5",
        batch_size=settings["batch_size"],
        save_every_seconds=context.save_every_seconds,
    )
    pictures(task.input("images"), context)  # they must not have changed meanwhile
