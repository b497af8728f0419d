"""Stage `features`, for features that the user has already."""

from pathlib import Path

from capswitch.data.feature_import import import_features
from capswitch.files import read_document
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.pictures import pictures


def copy_features(task: Task) -> None:
    settings, places = task.params["features"], task.context.places
    import_features(
        read_document(task.input("names"), "names")["files"],
        Path(places[settings["path"]]),
        Path(places[settings["boxes"]]) if settings["boxes"] else None,
        pictures(task.input("images"), task.context),
        task.out / "features.h5",
        {"backbone": None, "imported": settings["path"]},
    )
