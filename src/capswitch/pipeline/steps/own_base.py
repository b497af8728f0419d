"""Stage `rl`, for a study that starts from a finished model."""

from pathlib import Path

import torch

from capswitch.data.feature_store import FeatureStore
from capswitch.errors import CapswitchError
from capswitch.files import read_document, write_document
from capswitch.models.captioner import Captioner
from capswitch.pipeline.job import Task
from capswitch.training.files import CURVE


def adopt(task: Task) -> None:
    folder = Path(task.context.places[task.params["base"]])
    model, store = Captioner.load(folder, torch.device("cpu")), FeatureStore(task.input("features"))
    origin = read_document(folder / "model.json", Captioner.kind)["features"]
    # Of imported features we know no more than their size.
    either_is_ours = origin["backbone"] or store.origin["backbone"]
    if model.settings["feature_size"] != store.size or (either_is_ours and origin != store.origin):
        raise CapswitchError(
            f"{folder} was trained on {model.settings['feature_size']} values for a region, from "
            f"{origin}, but this study has {store.size}, from {store.origin}. Give it the model's "
            "own features, in features.path or features.backbone."
        )
    model.save(task.out, store.origin)
    write_document(task.out / CURVE, "curve", {"best_step": 0, "warnings": [], "points": []})
