"""Stage `rl`: self-critical training from the best CE weights, or else take the study's base."""

from pathlib import Path

import torch

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.data.features.origin import same_origin
from capswitch.data.features.store import FeatureStore
from capswitch.data.hub_files import recorded_revision
from capswitch.models.captioner import Captioner
from capswitch.stages.shared.inputs import Inputs, take_device
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import rl_options, train_captioner
from capswitch.training.files import CURVE
from capswitch.training.objectives.self_critical import SelfCritical


def run(task: Task) -> None:
    if task.params.base is None:
        inputs, rl = Inputs(task), task.params.rl
        model = inputs.model(Captioner, "start")
        train_captioner(inputs, model, SelfCritical(**rl_options(rl)), rl, "rl")
    else:
        copy_base(task)


def copy_base(task: Task) -> None:
    place, store = task.context.place(str(task.params.base)), FeatureStore(task.file("features"))
    if task.has("tokens"):
        from capswitch.data.chat import ChatModel, chat_hub, working_dtype
        from capswitch.models.foreign.chat import ChatCaptioner

        store, precision = FeatureStore(task.file("tokens")), task.params.precision
        hub = chat_hub(place, recorded_revision(store.origin))
        dtype = working_dtype(take_device(task), precision)
        chat = ChatModel(hub, dtype, store.origin["image_size"])
        model: Captioner = ChatCaptioner(chat, str(task.params.prompt), store.size, precision)
    elif task.params.model == "pretrained":
        from capswitch.models.foreign.hugging_face import from_hugging_face, hub_of

        model = from_hugging_face(hub_of(place, store), store.size)
    else:
        model = _fitting_base(Path(place), store)
    model.save(task.out, store.origin)
    write_document(task.out / CURVE, "curve", {"best_step": 0, "warnings": [], "points": []})


def _fitting_base(folder: Path, store: FeatureStore) -> Captioner:
    model = Captioner.load(folder, torch.device("cpu"))
    origin = read_document(folder / "model.json", Captioner.kind)["features"]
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
            "own features, in features.path or features.backbone."
        )
    return model
