"""CHAIR (Rohrbach et al. 2018): how often a caption names an object that its image lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from capswitch.core.digests import digest_of
from capswitch.core.registry import metric
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable
from capswitch.metrics.objects import Synonyms, annotated_objects, published_synonyms_path


@metric(
    "chair",
    version=1,
    reads=("objects", "synonyms", "detector_model"),
    table="objects",
    gives={"chair_s": "CHAIRs", "chair_i": "CHAIRi", "object_recall": "Object recall"},
)
def chair(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield each system's CHAIRs, CHAIRi and recall of objects, as percentages.

    CHAIRs counts the captions that name an absent object, and CHAIRi the mentions of such objects.
    """
    if evaluation.settings.get("synonyms"):
        synonyms = Synonyms.read(Path(evaluation.place("synonyms")))
    else:
        synonyms = Synonyms.read(published_synonyms_path())
    true_objects, source = _true_objects(evaluation, synonyms)
    signature = evaluation.signature(objects=source, synonyms=synonyms.digest)
    for system in systems:
        yield _chair_columns(system.words, true_objects, synonyms, signature)


def _chair_columns(
    captions: Sequence[str], true_objects: Sequence[set[str]], synonyms: Synonyms, signature: str
) -> Columns:
    """Return one system's columns, given the categories of object that each image has."""
    has_invented, invented_ratios, recall_ratios, invented_positions = [], [], [], []
    for caption, present in zip(captions, true_objects, strict=True):
        mentions = synonyms.mentions(caption)
        invented = [mention for mention in mentions if mention.category not in present]
        recalled = {mention.category for mention in mentions} & present
        has_invented.append(bool(invented))
        invented_ratios.append([100 * len(invented), len(mentions)])
        recall_ratios.append([100 * len(recalled), len(present)])
        invented_positions.append([i for mention in invented for i in mention.positions])
    chair_i = Column.of("ratio", invented_ratios, signature)
    return {
        "chair_s": Column.mean(has_invented, signature),
        "chair_i": replace(chair_i, marks=invented_positions),
        "object_recall": Column.of("ratio", recall_ratios, signature),
    }


def _true_objects(evaluation: Evaluation, synonyms: Synonyms) -> tuple[list[set[str]], str]:
    """Return each image's object categories, and a name for their source to put in the signature.

    They are those that its references mention, and those that annotations or a detector add.
    """
    in_references = []
    for example in evaluation.examples:
        mentions = [mention for text in example.tokenized for mention in synonyms.mentions(text)]
        in_references.append({mention.category for mention in mentions})
    if not any(in_references):
        raise Unavailable(
            "no reference names an object of the synonym list. Give a list in their language."
        )
    if evaluation.settings.get("objects"):
        instances = Path(evaluation.place("objects"))
        in_images = annotated_objects(instances, evaluation.examples, synonyms)
        digest = digest_of(sorted(map(sorted, in_images)))
        source = f"references+instances@{digest[:8]}"
    elif evaluation.settings.get("detector_model"):
        labels_by_image, detector_name = _detect_objects(evaluation)
        in_images = [set(map(synonyms.category_of, labels)) - {""} for labels in labels_by_image]
        source = f"references+detector({detector_name})"
    else:
        return in_references, "references"
    pairs = zip(in_references, in_images, strict=True)
    return [mentioned | visible for mentioned, visible in pairs], source


def _detect_objects(evaluation: Evaluation) -> tuple[list[list[str]], str]:
    """Return the labels that the detector finds in each image, and the detector's name."""
    import torch

    from capswitch.core.devices import choose_device
    from capswitch.data.features.detector import MIN_CONFIDENCE, Detector
    from capswitch.data.hub import UnsuitableModelError
    from capswitch.data.images import open_image
    from capswitch.metrics.embedding_cache import EmbeddingCache, picture_key
    from capswitch.metrics.pretrained import Pretrained

    model = Pretrained(evaluation, "detector_model")
    device = choose_device(evaluation.device)

    @cache  # loaded only if some image is not in the cache
    def detector() -> Detector:
        return Detector(model.hub.place, model.hub.key, device, model.hub.revision)

    def best_scores(files: Sequence[Path]) -> torch.Tensor:
        """Return each label's highest score over the boxes, [images, labels]."""
        return torch.stack([detector()(open_image(file)).scores.amax(0).cpu() for file in files])

    files = [path for path in evaluation.images or () if path]
    keys = [picture_key(file) for file in files]
    score_cache = EmbeddingCache.for_model(evaluation.cache, model.label)
    try:
        scores = score_cache.get(dict(zip(keys, files, strict=True)), best_scores, "objects")
    except UnsuitableModelError as error:
        raise Unavailable(str(error)) from None
    labels_by_image = []
    for key in keys:
        label_ids = (scores[key] > MIN_CONFIDENCE).nonzero()[:, 0].tolist()
        labels_by_image.append([model.config.id2label[label_id] for label_id in label_ids])
    return labels_by_image, model.label
