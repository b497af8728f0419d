"""Stage `features`: run the backbone over every image."""

from capswitch.data import BACKBONES
from capswitch.data.extraction import extract_features
from capswitch.errors import CapswitchError, some
from capswitch.files import read_document
from capswitch.pipeline.digests import Digests
from capswitch.pipeline.job import RESULTS, Task
from capswitch.pipeline.locations import find_source
from capswitch.pipeline.steps.hardware import take_device
from capswitch.tables import resolve


def extract(task: Task) -> None:
    settings, context = task.params["features"], task.context
    if context.data_path:
        root = find_source(context.data_path, context.image_root).image_root
    else:
        root = RESULTS / "data" / "files"
    images = read_document(task.input("images"), "images")["images"]
    paths = {image: root / images[image]["file"] for image in images}

    def require_unchanged() -> None:
        digests = Digests()
        if changed := [paths[n] for n in paths if digests.of(paths[n]) != images[n]["digest"]]:
            raise CapswitchError(f"{some(changed)} changed during the run. Run again.")

    require_unchanged()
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
    require_unchanged()
