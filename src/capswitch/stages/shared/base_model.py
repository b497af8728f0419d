"""Store a study's `base` as if a job had trained it."""

from pathlib import Path
from typing import Any

import torch

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.data.features.origin import same_origin
from capswitch.data.features.store import FeatureStore
from capswitch.data.hub_files import recorded_revision
from capswitch.models.captioner import Captioner
from capswitch.models.foreign.runs import read_run
from capswitch.stages.shared.inputs import take_device
from capswitch.stages.shared.task import Task
from capswitch.training.files import CURVE


def copy_base(
    task: Task, base: str, architecture: str, prompt: str | None, precision: str | None
) -> None:
    """Save the model as the task's output. Only a chat model has a `prompt` and a `precision`."""
    place = task.context.place(base)
    store = FeatureStore(task.file(task.captioner_features))
    if task.has("tokens"):
        from capswitch.data.chat import ChatModel, chat_hub, working_dtype
        from capswitch.models.foreign.chat import ChatCaptioner

        assert precision
        hub = chat_hub(place, recorded_revision(store.origin))
        dtype = working_dtype(take_device(task), precision)
        chat = ChatModel(hub, dtype, store.origin["image_size"])
        model: Captioner = ChatCaptioner(chat, str(prompt), store.size, precision)
    elif architecture == "pretrained":
        from capswitch.models.foreign.hugging_face import from_hugging_face, hub_of

        model = from_hugging_face(hub_of(place, store), store.size)
    else:
        model = load_base(Path(place), store)
    model.save(task.out, store.origin)
    write_document(task.out / CURVE, "curve", {"best_step": 0, "warnings": [], "points": []})


def load_base(folder: Path, store: FeatureStore) -> Captioner:
    """Load the model in a folder of ours or of another tool, to run on the store's features."""
    if (folder / "model.json").is_file():
        model = Captioner.load(folder, torch.device("cpu"))
        origin = read_document(folder / "model.json", Captioner.kind)["features"]
    else:
        run = read_run(folder)
        model, origin = run.model, run.feature_origin
    _check_features(folder, model, origin, store)
    return model


def _check_features(
    folder: Path, model: Captioner, origin: dict[str, Any], store: FeatureStore
) -> None:
    """Raise unless the model was trained on features like the store's."""
    if origin["backbone"] or store.origin["backbone"]:
        fits = same_origin(origin, store.origin)
    else:  # of imported features we know no more than their size
        fits = True
    if not fits and same_origin(origin | {"revision": None}, store.origin):
        raise CapswitchError(
            f"{folder} was trained on revision {origin['revision']} of {origin['backbone']}, but "
            f"this study's features are of revision {store.origin['revision']}. Make them again "
            "with the model's own: snakemake --forcerun features"
        )
    if not fits or model.settings["feature_size"] != store.size:
        raise CapswitchError(
            f"{folder} was trained on {model.settings['feature_size']} values for a region, from "
            f"{origin}, but this study has {store.size}, from {store.origin}. Give it the model's "
            "own features, in features.path or features.backbone, or for one of several models in "
            "features.per_model."
        )
