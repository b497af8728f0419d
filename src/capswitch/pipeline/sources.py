"""Look at all that params.yaml names outside itself: the data, models, and this machine."""

from dataclasses import dataclass
from pathlib import Path

from capswitch.config.base_model import is_chat_model
from capswitch.config.locations import (
    base_pictures,
    content_digest,
    find_source,
    is_hugging_face,
    plugin_files,
    user_path,
)
from capswitch.config.schema import Params
from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document
from capswitch.core.machine import cpu_count
from capswitch.core.registry import ARCHITECTURES, FOREIGN_ARCHITECTURES
from capswitch.data.hub_files import refuse_adapter
from capswitch.stages.shared.task import Context

COCO_IMAGES = 123_287
_MOST_THREADS = 8


@dataclass(frozen=True)
class Sources:
    models: list[str]
    images: int  # about so many
    data_digest: str | None  # of a user's own
    digests: dict[str, str]  # by the text that names a file or folder
    is_chat: bool = False  # whether `base` is a chat model


def survey(params: Params) -> tuple[Sources, Context]:
    data, features, digests = params.data, params.features, Digests()
    images = {"scenes": data.scenes.train + data.scenes.val + data.scenes.test, "flickr8k": 8000}
    count, content = images.get(data.name, COCO_IMAGES), None
    data_path, image_root, has_images = user_path(data.path), None, True
    if data_path:
        source = find_source(data_path, user_path(data.images))
        image_root, files = str(source.image_root), source.image_files()
        inside = source.pictures_inside()
        count = inside or len(files) or COCO_IMAGES
        has_images = not features.path or bool(files or inside)
        image_root = None if inside else image_root
        content = content_digest(source, digests, files)
    if is_hugging_face(params.base) and (features.path or params.vocabulary.tokenizer != "words"):
        raise CapswitchError(
            f"base: '{params.base}' makes its own features and tokens. Set features.path to null, "
            "and vocabulary.tokenizer to words. Its captions need spaces between their words."
        )
    models, paths = _models(params), _own_paths(params)
    is_chat = models == ["pretrained"] and is_chat_model(base_place(params))
    if all(sizes := data.subset.pick(["train", "val", "test"]).values()):
        count = min(count, sum(sizes))
    named = {
        text: f"{'folder' if path.is_dir() else 'file'}:{digests.of(path)}"
        for text, path in paths.items()
    }
    digests.save()
    # Not from --cores: sums over another number of threads round differently.
    each = max(1, cpu_count() // params.processes)
    halves = params.threads == "auto" and params.processes == 1 and params.base is None
    return Sources(models, count, content, named, is_chat), Context(
        device=params.device,
        threads=min(each, _MOST_THREADS) if params.threads == "auto" else params.threads,
        processes=params.processes,
        save_every_seconds=params.save_every_seconds,
        data_path=data_path,
        image_root=image_root,
        has_images=has_images,
        places={named[text]: str(path) for text, path in paths.items()},
        plugins=plugin_files(params.plugins),
        classifier_gigabytes=params.classifier_gigabytes,
        side_threads=min(max(1, each // 2), _MOST_THREADS) if halves else None,
    )


def base_place(params: Params) -> str:
    folder = str(user_path(params.base))
    return folder if Path(folder).is_dir() else str(params.base)


def _own_paths(params: Params) -> dict[str, Path]:
    """A file or folder of the user's counts by its content. Any other name stays as it is."""
    features, evaluate = params.features, params.evaluate
    required = {
        "features.path": features.path,
        "features.boxes": features.boxes,
        "features.tags": features.tags,
        "evaluate.retriever": evaluate.retriever,
        "evaluate.objects": evaluate.objects,
        "evaluate.synonyms": evaluate.synonyms,
    }
    if features.backbone.startswith(("/", ".", "~")):
        required["features.backbone"] = features.backbone
    for key, text in required.items():
        if text and not Path(str(user_path(text))).exists():
            raise CapswitchError(f"{user_path(text)} does not exist. Correct {key}.")
    others = {params.base, base_pictures(params.base)}
    others |= {features.backbone, params.comparisons.nli_model}
    others |= {params.comparisons.reward_model, evaluate.corenlp}
    others |= {evaluate.judge_model, evaluate.clip_model, evaluate.bert_model}
    others |= {evaluate.detector_model, params.retriever.text_encoder, params.listener.text_encoder}
    sizes = params.architectures.model_dump()
    others |= {sizes[name][key] for name in ARCHITECTURES for key in ARCHITECTURES[name].model_keys}
    texts = {*required.values(), *others} - {None, "", "pixels", "listener", "word_overlap"}
    paths = {str(text): Path(str(user_path(text))) for text in texts}
    return {text: path for text, path in paths.items() if path.exists()}


def _models(params: Params) -> list[str]:
    if params.base is None:
        return params.models
    refuse_adapter(str(user_path(params.base)), "base")
    if is_hugging_face(params.base):
        return list(FOREIGN_ARCHITECTURES)
    described = Path(str(user_path(params.base)), "model.json")
    if not described.is_file():
        raise CapswitchError(
            f"{described.parent} is no model's folder. Set base to one that `capswitch import` "
            "or a study's export has made, or to a Hugging Face captioner."
        )
    architecture = read_document(described, "captioner")["settings"]["architecture"]
    if architecture in FOREIGN_ARCHITECTURES:
        raise CapswitchError(f"Set base to {described.parent / 'transformers'}, not its parent.")
    if architecture not in ARCHITECTURES:
        raise CapswitchError(f"{described}: '{architecture}' is not known. List its plug-in.")
    return [architecture]
