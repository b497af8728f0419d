"""The pretrained models that a study needs, and whether they can be had before any work starts.

The metrics' models are not among them: without one of those, only its column stays empty.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from capswitch.config.base_model import is_chat_model
from capswitch.config.locations import is_hugging_face, user_path
from capswitch.config.schema import Params
from capswitch.core.files import read_document
from capswitch.core.registry import ARCHITECTURES, comparisons
from capswitch.data.hub_files import find_obstacle
from capswitch.pipeline.sources import BUILT_IN_MODELS, model_place


class NeededModel(NamedTuple):
    key: str  # the parameter that names it
    name: str | None
    job_prefixes: tuple[str, ...]  # of the ids of the jobs that load it


class ModelFault(NamedTuple):
    key: str
    message: str
    is_certain: bool  # False if the hub gave no verdict, as it may on another machine


def model_faults(params: Params, jobs: Collection[str] | None = None) -> list[ModelFault]:
    """Return why models that these jobs load cannot be had. By default, all the study's jobs."""
    faults = []
    for model in _needed_models(params):
        is_loaded = jobs is None or any(job.startswith(model.job_prefixes) for job in jobs)
        if not model.name or model.name in BUILT_IN_MODELS or not is_loaded:
            continue
        if obstacle := find_obstacle(model_place(model.name)):
            message = obstacle.message(model.key, model.name)
            faults.append(ModelFault(model.key, message, obstacle.is_certain))
    return faults


def revisions_of_base(params: Params) -> dict[str, str]:
    """Return the revision of the backbone that an exported `base` was trained on, by its name."""
    files = (Path(str(user_path(base)), "model.json") for base in params.bases)
    origins = (read_document(file, "captioner")["features"] for file in files if file.is_file())
    return {origin["backbone"]: origin["revision"] for origin in origins if origin.get("revision")}


def _needed_models(params: Params) -> Iterator[NeededModel]:
    """Yield each parameter that may name a pretrained model, if the study uses it."""
    if _is_captioner(params.single_base):  # which makes the features itself
        yield NeededModel("base", params.single_base, ("features", "rl/", "export/"))
    else:
        if is_hugging_face(params.single_base):
            copying_job = "ce/" if params.chat.head_rl else "rl/"
            yield NeededModel("base", params.single_base, ("image_tokens", copying_job))
        if params.features.path is None:
            yield NeededModel("features.backbone", params.features.backbone, ("features",))
    if not params.evaluate.retriever:
        yield NeededModel("retriever.text_encoder", params.retriever.text_encoder, ("retriever",))
    if params.rerank.enabled:
        yield NeededModel("listener.text_encoder", params.listener.text_encoder, ("listener",))
    if params.base is None:
        yield from _starting_weights(params)
        yield from _comparison_models(params)


def _is_captioner(base: str | None) -> bool:
    """Return whether `base` is a Hugging Face captioner, and not a chat model."""
    return is_hugging_face(base) and not is_chat_model(model_place(str(base)))


def _starting_weights(params: Params) -> Iterator[NeededModel]:
    """Yield the models that an architecture starts from, such as VinVL's BERT."""
    sizes = params.architectures.model_dump()
    for model in params.models:
        if ARCHITECTURES[model].declared_at:  # a plug-in may load its model in any way
            continue
        for key in ARCHITECTURES[model].model_keys:
            jobs = (f"ce/{model}-seed",)
            yield NeededModel(f"architectures.{model}.{key}", sizes[model][key], jobs)


def _comparison_models(params: Params) -> Iterator[NeededModel]:
    """Yield the models that the compared methods train with."""
    settings = params.comparisons
    needs = {need for method in settings.methods for need in comparisons()[method].needs}
    if "entailment" in needs:
        yield NeededModel("comparisons.nli_model", settings.nli_model, ("aids/entailment",))
    if "reward_model" in needs:
        yield NeededModel("comparisons.reward_model", settings.reward_model, ("aids/reward_model",))
    listener_rewards = "reward_model" in needs and settings.reward_model == "listener"
    if not params.rerank.enabled and (listener_rewards or needs & {"listener", "similar_images"}):
        yield NeededModel("listener.text_encoder", params.listener.text_encoder, ("listener",))
