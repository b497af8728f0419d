"""Stage `rl`: self-critical training from the best CE weights, or else take the study's base."""

from pathlib import Path

import torch

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document, write_document
from capswitch.data.features.store import FeatureStore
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
        hub, dtype = (
            chat_hub(place, store.origin["revision"]),
            working_dtype(take_device(task), precision),
        )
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
    # Of imported features we know no more than their size.
    either_is_ours = origin["backbone"] or store.origin["backbone"]
    if model.settings["feature_size"] != store.size or (either_is_ours and origin != store.origin):
        raise CapswitchError(
            f"{folder} was trained on {model.settings['feature_size']} values for a region, from "
            f"{origin}, but this study has {store.size}, from {store.origin}. Give it the model's "
            "own features, in features.path or features.backbone."
        )
    return model
