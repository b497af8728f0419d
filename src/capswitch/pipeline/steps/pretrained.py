"""Stages `rl` and `export`, for a study whose base is a Hugging Face captioner."""

import torch

from capswitch.data.captioner_backbone import captioner_hub
from capswitch.data.feature_store import FeatureStore
from capswitch.data.hub import Hub
from capswitch.files import write_document
from capswitch.models.classifier import Classifier
from capswitch.models.hugging_face import from_hugging_face, save_hugging_face
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.export import export as export_ours
from capswitch.switch.bundle import Manifest, classifier_file
from capswitch.training.files import CURVE

_FOLDER = "transformers"


def _hub(task: Task, store: FeatureStore) -> Hub:
    """The very revision that made the features."""
    name = store.origin["backbone"]
    return captioner_hub(task.context.places.get(name, name), store.origin["revision"])


def adopt(task: Task) -> None:
    store = FeatureStore(task.input("features"))
    from_hugging_face(_hub(task, store), store.size).save(task.out, store.origin)
    write_document(task.out / CURVE, "curve", {"best_step": 0, "warnings": [], "points": []})


def export(task: Task) -> None:
    export_ours(task)
    file = classifier_file(task.out, str(Manifest.load(task.out).default))
    hub = _hub(task, FeatureStore(task.input("features")))
    save_hugging_face(hub, Classifier.load(file, torch.device("cpu")), task.out / _FOLDER)
