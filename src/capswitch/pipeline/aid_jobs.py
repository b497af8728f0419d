"""The jobs that prepare what a method NEEDS. One serves every model, seed and setting."""

from collections.abc import Callable, Mapping

from capswitch.models import TEXT_ENCODERS
from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.job import Job

# The job, and the model behind it as a result's settings name it.
Aid = tuple[Job, dict[str, str]]
OUR_NLI, OUR_CLIP = "word_overlap", "listener"


def add_listener(graph: Graph, inputs: Mapping[str, Input]) -> Job:
    training = graph.words | {"listener": graph.params.listener.model_dump()}
    return graph.add("listener", "listener:train_listener", training, inputs)


def _listener(graph: Graph, inputs: Mapping[str, Input]) -> Aid:
    return add_listener(graph, inputs), {"reward_model": OUR_CLIP}


def _similar_images(graph: Graph, inputs: Mapping[str, Input]) -> Aid:
    needs = {**inputs, "listener": add_listener(graph, inputs)}
    job = graph.add("aids", "aids:find_similar_images", graph.words, needs, name="similar_images")
    return job, {"similarity_model": OUR_CLIP}


def _entailment(graph: Graph, inputs: Mapping[str, Input]) -> Aid:
    name = graph.params.comparisons.nli_model
    step, own = "aids:judge_by_overlap", {"nli_model": name}
    if name != OUR_NLI:
        step = "pretrained_aids:judge_by_model"
        own = graph.precision | {"nli_model": graph.by_content(name)}
    return graph.add("aids", step, own, inputs, name="entailment"), {"nli_model": own["nli_model"]}


def _reward_model(graph: Graph, inputs: Mapping[str, Input]) -> Aid:
    settings, needs = graph.params.comparisons, dict(inputs)
    name = settings.reward_model
    own = graph.precision | graph.words | {"grammar": settings.grammar.model_dump()}
    if name == OUR_CLIP:
        step, code = "aids:tune_listener", TEXT_ENCODERS["listener"]
        needs["listener"] = add_listener(graph, inputs)
    else:
        step, code, name = (
            "pretrained_aids:tune_clip",
            TEXT_ENCODERS["pretrained"],
            graph.by_content(name),
        )
        needs["images"] = (graph.jobs["corpus"], "images.json")
        own["evaluate"] = {"clip_prefix": graph.params.evaluate.clip_prefix}
    own["reward_model"] = name
    job = graph.add("aids", step, own, needs, uses=[code], name="reward_model")
    return job, {"reward_model": name}


AIDS: dict[str, Callable[[Graph, Mapping[str, Input]], Aid]] = {
    "listener": _listener,
    "similar_images": _similar_images,
    "entailment": _entailment,
    "reward_model": _reward_model,
}
