"""The jobs that make a study's corpus and features."""

from pathlib import Path
from typing import Any

from capswitch.data import BACKBONES, OWN_BACKBONES, READERS
from capswitch.errors import CapswitchError
from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.job import Job
from capswitch.pipeline.locations import content_digest, find_source, is_hugging_face
from capswitch.pipeline.schema import Params


def corpus_params(params: Params) -> dict[str, Any]:
    reading = params.data.model_dump(exclude={"name", "path", "images", "scenes"})
    return {
        "data": reading | {"needs_images": params.features.path is None},
        "vocabulary": params.vocabulary.model_dump(exclude={"max_words"}),
    }


def add_data_jobs(graph: Graph) -> dict[str, Input]:
    """Return what every later job reads."""
    context, settings = graph.context, graph.params.data
    if context.data_path:
        source = find_source(context.data_path, context.image_root)
        step, reader = "own_data:note", source.format
        recipe: dict[str, Any] = {"content": content_digest(source, graph.digests)}
    elif settings.name == "scenes":
        step, reader = "scenes:generate", "files"
        recipe = {"scenes": settings.scenes.model_dump()}
    else:
        step, reader = "download:download", "files" if settings.name == "coco" else "flickr8k"
        recipe = {"name": settings.name}
    data = graph.add("data", step, {"data": recipe}, {})
    own = corpus_params(graph.params)
    corpus = graph.add("corpus", "corpus:prepare", own, {"data": data}, uses=[READERS[reader]])
    return {
        "corpus": (corpus, "corpus.json"),
        "vocabulary": (corpus, "vocabulary.json"),
        "features": (_add_features(graph, corpus), "features.h5"),
    }


def _add_features(graph: Graph, corpus: Job) -> Job:
    settings, backbone = graph.params.features, graph.context.backbone
    needs = {"images": (corpus, "images.json")}
    if is_hugging_face(base := graph.params.base):
        if settings.path or graph.params.vocabulary.tokenizer != "words":
            raise CapswitchError(
                f"base: '{base}' makes its own features and tokens. Set features.path to null, and "
                "vocabulary.tokenizer to words."
            )
        whole = {"backbone": graph.by_content(str(base)), "batch_size": settings.batch_size}
        code = [OWN_BACKBONES["captioner"]]
        return graph.add(
            "features", "features:extract_whole", {"features": whole}, needs, uses=code
        )
    if settings.path:
        own: dict[str, Any] = {
            key: given and graph.by_content(given, required_by=f"features.{key}")
            for key, given in (("path", settings.path), ("boxes", settings.boxes))
        }
        needs["names"] = (corpus, "names.json")
        return graph.add("features", "own_features:copy_features", {"features": own}, needs)
    own = settings.model_dump(exclude={"path", "boxes"})
    if Path(backbone).is_absolute():
        own["backbone"] = graph.by_content(backbone)
    code = [BACKBONES.get(backbone, BACKBONES["huggingface"])]
    params = graph.precision | {"features": own}
    return graph.add("features", "features:extract", params, needs, uses=code)
