"""CHAIR (Rohrbach et al. 2018): how often a caption names an object that its image lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from capswitch.core.digests import digest_of
from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable
from capswitch.metrics.objects import Synonyms, annotated_objects, published_synonyms


@metric(
    "chair",
    version=1,
    reads=("objects", "synonyms", "detector_model"),
    table="objects",
    gives={"chair_s": "CHAIRs", "chair_i": "CHAIRi", "object_recall": "Object recall"},
)
def chair(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    own = evaluation.settings.get("synonyms") and Path(evaluation.place("synonyms"))
    synonyms = Synonyms.read(own or published_synonyms())
    present, source = _objects(evaluation, synonyms)
    signature = evaluation.signature(objects=source, synonyms=synonyms.digest)
    for system in systems:
        said = list(zip(map(synonyms.mentions, system.words), present, strict=True))
        invented = [[each for each in own if each.kind not in there] for own, there in said]
        mentions = [[100 * len(n), len(own)] for n, (own, _) in zip(invented, said, strict=True)]
        recalled = [[100 * len({n.kind for n in own} & there), len(there)] for own, there in said]
        marks = [[place for each in own for place in each.words] for own in invented]
        yield {
            "chair_s": Column.mean(list(map(bool, invented)), signature),
            "chair_i": replace(Column.of("ratio", mentions, signature), marks=marks),
            "object_recall": Column.of("ratio", recalled, signature),
        }


def _objects(evaluation: Evaluation, synonyms: Synonyms) -> tuple[list[set[str]], str]:
    """The classes that each image has, and where that knowledge is from."""
    named = [
        {each.kind for caption in example.tokenized for each in synonyms.mentions(caption)}
        for example in evaluation.examples
    ]
    if not any(named):
        raise Unavailable(
            "no reference names an object of the synonym list. Give a list in their language."
        )
    if evaluation.settings.get("objects"):
        more = annotated_objects(Path(evaluation.place("objects")), evaluation.examples, synonyms)
        source = f"references+instances@{digest_of(sorted(map(sorted, more)))[:8]}"
    elif evaluation.settings.get("detector_model"):
        labels, detector = _detected(evaluation)
        more = [set(map(synonyms.class_of, each)) - {""} for each in labels]
        source = f"references+detector({detector})"
    else:
        return named, "references"
    return [ours | theirs for ours, theirs in zip(named, more, strict=True)], source


def _detected(evaluation: Evaluation) -> tuple[list[list[str]], str]:
    """Each image's labels, and the detector's name. Its scores are kept beside the embeddings."""
    import torch

    from capswitch.core.devices import choose_device
    from capswitch.data.features.detector import SURE, Detector
    from capswitch.data.hub import UnsuitableModelError
    from capswitch.data.images import open_image
    from capswitch.metrics.embedding_cache import EmbeddingCache, key_of, picture_key
    from capswitch.metrics.pretrained import Pretrained

    model, device = Pretrained(evaluation, "detector_model"), choose_device(evaluation.device)
    detector = cache(lambda: Detector(model.hub.place, model.hub.key, device, model.hub.revision))

    def detect(files: Sequence[Path]) -> torch.Tensor:
        return torch.stack([detector()(open_image(file)).scores.amax(0).cpu() for file in files])

    files = [path for path in evaluation.images or () if path]
    keys = [picture_key(file) for file in files]
    kept = EmbeddingCache(evaluation.cache and evaluation.cache / key_of(model.label.encode()))
    try:
        known = kept.get(dict(zip(keys, files, strict=True)), detect, "objects")
    except UnsuitableModelError as error:
        raise Unavailable(str(error)) from None
    found = ((known[key] > SURE).nonzero()[:, 0].tolist() for key in keys)
    return [[model.config.id2label[n] for n in each] for each in found], model.label
