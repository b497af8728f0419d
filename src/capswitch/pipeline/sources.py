"""Look at all that params.yaml names outside itself: the data, models, and this machine."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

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
from capswitch.config.used_pictures import used_pictures
from capswitch.core.digests import Digests
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import read_document
from capswitch.core.machine import cpu_count, gpu_count
from capswitch.core.registry import ARCHITECTURES, FOREIGN_ARCHITECTURES
from capswitch.data.hub_files import refuse_adapter
from capswitch.models.foreign.run_files import architecture_of_run
from capswitch.pipeline.input_files import required_files
from capswitch.stages.shared.task import Context

COCO_IMAGES = 123_287
BUILT_IN_MODELS = ("pixels", "listener", "word_overlap")  # never a folder or a name on the Hub
_MOST_THREADS_BESIDE_GPU = 4
_MOST_THREADS = 8


@dataclass(frozen=True)
class Sources:
    """What the data and the files that params.yaml names turn out to be."""

    models: list[str]  # the architectures that the study has
    images: int  # an estimate of their number
    data_digest: str | None  # of the user's data; None for generated or downloaded data
    digests: dict[str, str]  # of each file or folder, by the text in params.yaml that names it
    is_chat: bool = False  # whether `base` is a chat model
    bases: dict[str, str] = field(default_factory=dict)  # each name in `base`, by architecture


class _DataFacts(NamedTuple):
    images: int  # an estimate of their number
    digest: str | None = None
    image_root: str | None = None
    has_images: bool = True  # False if there are only imported features


def survey(params: Params) -> tuple[Sources, Context]:
    """Return what the study's sources hold, and how its jobs are to run on this machine."""
    digests = Digests()
    data = _survey_data(params, digests)
    has_other_inputs = params.features.path or params.vocabulary.tokenizer != "words"
    if is_hugging_face(params.single_base) and has_other_inputs:
        raise CapswitchError(
            f"base: '{params.single_base}' makes its own features and tokens. Set features.path to "
            "null, and vocabulary.tokenizer to words. Its captions need spaces between their words."
        )
    bases = _bases_by_architecture(params)
    models = list(bases) or params.models
    paths = _user_paths(params, models)
    is_chat = models == ["pretrained"] and is_chat_model(base_place(params))
    images = _within_subset(params, data.images)
    path_digests = {
        text: f"{'folder' if path.is_dir() else 'file'}:{digests.of(path)}"
        for text, path in paths.items()
    }
    digests.save()
    threads, side_threads = _thread_counts(params)
    context = Context(
        device=params.device,
        threads=threads,
        processes=params.processes,
        save_every_seconds=params.save_every_seconds,
        data_path=user_path(params.data.path),
        image_root=data.image_root,
        has_images=data.has_images,
        places={path_digests[text]: str(path) for text, path in paths.items()},
        plugins=plugin_files(params.plugins),
        classifier_gigabytes=params.classifier_gigabytes,
        side_threads=side_threads,
    )
    return Sources(models, images, data.digest, path_digests, is_chat, bases), context


def public_image_count(params: Params) -> int:
    """Return the number of images that the study takes from a generated or downloaded data set."""
    data = params.data
    scenes = data.scenes.train + data.scenes.val + data.scenes.test
    return _within_subset(params, {"scenes": scenes, "flickr8k": 8000}.get(data.name, COCO_IMAGES))


def _within_subset(params: Params, images: int) -> int:
    sizes = params.data.subset.pick(["train", "val", "test"]).values()
    return min(images, sum(sizes)) if all(sizes) else images


def _survey_data(params: Params, digests: Digests) -> _DataFacts:
    """Return the size of the data set, and for the user's data also its digest and place."""
    data = params.data
    path = user_path(data.path)
    if not path:
        return _DataFacts(public_image_count(params))
    source = find_source(path, user_path(data.images))
    files, images = used_pictures(source, data, digests)
    embedded = source.pictures_inside()  # as in a Parquet file
    return _DataFacts(
        images=embedded or images or COCO_IMAGES,
        digest=content_digest(source, digests, files),
        image_root=None if embedded else str(source.image_root),
        has_images=not params.features.path or bool(files or embedded),
    )


def _thread_counts(params: Params) -> tuple[int, int | None]:
    """Return the threads of a job, and of one that runs beside another if those are fewer.

    They never come from --cores: sums over another number of threads round differently.
    """
    if params.threads != "auto":
        return params.threads, None
    if gpus := gpu_count(params.device):  # room for a job on each, and for one that needs none
        return max(1, min(cpu_count() // (gpus + 1), _MOST_THREADS_BESIDE_GPU)), None
    cpus_per_process = max(1, cpu_count() // params.processes)
    threads = min(cpus_per_process, _MOST_THREADS)
    if params.processes > 1 or params.base is not None:
        return threads, None
    return threads, min(max(1, cpus_per_process // 2), _MOST_THREADS)


def base_place(params: Params) -> str:
    """Return the folder of `base` if it is one, or else its name on the Hub."""
    return model_place(str(params.single_base))


def model_place(name: str) -> str:
    """Return the path of the folder with this name if there is one, or else the name."""
    folder = str(user_path(name))
    return folder if Path(folder).is_dir() else name


def _user_paths(params: Params, models: list[str]) -> dict[str, Path]:
    """Return each file or folder that a parameter names, by that text."""
    features, evaluate = params.features, params.evaluate
    for model in features.per_model:
        if model not in models:
            raise CapswitchError(
                f"features.per_model: base has no {model}, only {some(models)}. Add its folder."
            )
    # Each of these may be a path, or a name on the Hub.
    optional = {
        *params.bases,
        *base_pictures(params.bases),
        features.backbone,
        params.retriever.text_encoder,
        params.listener.text_encoder,
        params.comparisons.nli_model,
        params.comparisons.reward_model,
        evaluate.corenlp,
        evaluate.judge_model,
        evaluate.clip_model,
        evaluate.bert_model,
        evaluate.detector_model,
    }
    sizes = params.architectures.model_dump()
    for name in ARCHITECTURES:
        optional.update(sizes[name][key] for key in ARCHITECTURES[name].model_keys)
    texts = {*required_files(params).values(), *optional} - {None, "", *BUILT_IN_MODELS}
    paths = {str(text): Path(str(user_path(text))) for text in texts}
    return {text: path for text, path in paths.items() if path.exists()}


def _bases_by_architecture(params: Params) -> dict[str, str]:
    """Return each name in `base` by its architecture, which is its name in the study."""
    bases: dict[str, str] = {}
    for base in params.bases:
        add_base(bases, params, base)
    return bases


def add_base(bases: dict[str, str], params: Params, base: str) -> str:
    """Enter a name under its architecture, and return that. Refuse a second model of one kind."""
    architecture = _architecture_of_base(params, base)
    if architecture in bases:
        raise CapswitchError(
            f"base: {bases[architecture]} and {base} are both {architecture}, and a study names "
            "its models by their architectures. Put the right model's files in each folder, or "
            "give one of them a study of its own."
        )
    bases[architecture] = base
    return architecture


def _architecture_of_base(params: Params, base: str) -> str:
    """Return the architecture of a Hugging Face model, or of ours, the toolkit's or Oscar's."""
    refuse_adapter(str(user_path(base)), "base")
    if is_hugging_face(params.single_base):
        return "pretrained"
    folder = Path(str(user_path(base)))
    description = folder / "model.json"
    if not description.is_file():
        if found := architecture_of_run(folder):
            return found
        raise CapswitchError(_why_no_model(folder))
    architecture = read_document(description, "captioner")["settings"]["architecture"]
    if architecture in FOREIGN_ARCHITECTURES:
        raise CapswitchError(f"Set base to {description.parent / 'transformers'}, not its parent.")
    if architecture not in ARCHITECTURES:
        raise CapswitchError(f"{description}: '{architecture}' is not known. List its plug-in.")
    return str(architecture)


def _why_no_model(folder: Path) -> str:
    """Return what is wrong with a folder in `base` that has no model, and the remedy."""
    if inner := next(folder.glob("*/model-best.pth"), None):
        return f"{folder} has its model one level down. Move the files of {inner.parent} up."
    if any(folder.glob("infos*.pkl")):
        return f"{folder} lacks model-best.pth. Put the run's weights beside its infos."
    problem = "is no model's folder" if folder.exists() else "does not exist"
    return (
        f"{folder} {problem}. Give base a run with model-best.pth and its infos, VinVL's "
        "checkpoint, or what `capswitch import` or a study's export has made. A Hugging Face "
        "model must be the only one in base."
    )
