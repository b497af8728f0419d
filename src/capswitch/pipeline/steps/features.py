"""Stage `features`: run the backbone over every image."""

from capswitch.data import BACKBONES, OWN_BACKBONES
from capswitch.data.backbone import Backbone
from capswitch.data.extraction import extract_features
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.hardware import take_device
from capswitch.pipeline.steps.pictures import pictures
from capswitch.tables import resolve


def extract(task: Task) -> None:
    settings, name = task.params["features"], task.context.backbone
    build = resolve(BACKBONES, name if name in BACKBONES else "huggingface")
    sizes = settings["image_size"], settings["grid"]
    _run(task, build(name, *sizes, take_device(task), task.params["precision"]))


def extract_whole(task: Task) -> None:
    """With the encoder of the pretrained captioner that is the study's base."""
    name, build = task.params["features"]["backbone"], resolve(OWN_BACKBONES, "captioner")
    _run(task, build(task.context.places.get(name, name), None, 1, take_device(task), "float32"))


def _run(task: Task, backbone: Backbone) -> None:
    settings, context = task.params["features"], task.context
    backbone.name = settings["backbone"]  # a folder is recorded by its digest, not its path
    extract_features(
        backbone,
        pictures(task.input("images"), context),
        task.out / "features.h5",
        batch_size=settings["batch_size"],
        save_every_seconds=context.save_every_seconds,
        shards=context.processes,
        only=task.rank,
    )
    pictures(task.input("images"), context)  # they must not have changed meanwhile
