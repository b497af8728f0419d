"""`capswitch check`: what a data set holds, and all its faults."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from capswitch.api.settings import parse_settings
from capswitch.api.workspace import preset_params
from capswitch.config.job_params import Data
from capswitch.config.loading import PARAMS, flatten, load_params, parse_yaml, validate
from capswitch.config.locations import base_pictures, find_source, user_path
from capswitch.config.schema import Params
from capswitch.core.digests import file_digest
from capswitch.core.errors import CapswitchError, explain_os_error, some
from capswitch.core.gpus import probe_device
from capswitch.data.corpus import SPLITS, Example
from capswitch.data.features.disk import readable_size
from capswitch.data.features.importing import index_by_image, store_bytes
from capswitch.data.hub_files import refuse_adapter
from capswitch.data.lengths import captions_cut, length_cautions, word_limit
from capswitch.data.readers.reading import Used
from capswitch.data.training_pictures import TrainingPictures
from capswitch.pipeline.pretrained_models import model_faults
from capswitch.stages.corpus import Inspection, inspect

_FEATURE_DIMS = {"facebook/dinov2-small": 384}
_LARGEST_FEATURE_DIM = 2048  # a ResNet's, and assumed for a backbone that is not at hand


def params_for(data: str | None, preset: str | None, settings: Sequence[str]) -> Params:
    """Return this study's parameters, or a preset's if `data` gives a path."""
    if data is None and not PARAMS.exists():
        raise CapswitchError("There is no study here. Name a folder or a file of captions.")
    if data is None:
        params = load_params(overrides=parse_settings(settings), as_text=False)
    else:
        text = preset_params(preset or "photos", [*settings, f"data.path={data}"])
        params = validate(parse_yaml(text, PARAMS), "--set")
    if params.data.path is None:
        raise CapswitchError("This study has no data.path. Name a folder or a file of captions.")
    return params


def check(params: Params, chosen: Collection[str] | None = None) -> dict[str, Any]:
    """Return what the data holds, and its faults. Outside a study, --set gave `chosen`."""
    report: dict[str, Any] = {"images": 0, "captions": 0, "faults": [], "warnings": []}
    report["device"], device_warning = probe_device(params.device)
    try:
        _check_data(params, report)
    except CapswitchError as error:
        report["faults"].append(str(error))
    except OSError as error:
        report["faults"].append(explain_os_error(error))
    free_bytes = shutil.disk_usage(".").free
    if 2 * report.get("feature_bytes", 0) > free_bytes:
        size = readable_size(free_bytes)
        report["warnings"].append(f"This disk has {size} free, which is too little.")
    if device_warning:
        report["warnings"].append(device_warning)
    _check_models(params, chosen, report)
    return report


def _check_data(params: Params, report: dict[str, Any]) -> None:
    """Read the data as the stage `corpus` would. The report keeps all found before an error."""
    source = find_source(str(user_path(params.data.path)), user_path(params.data.images))
    report["files"] = list(map(str, source.annotations))
    report["files_left"] = list(map(str, source.left))
    data = Data(**dict(params.data), needs_images=params.features.path is None)
    lists = base_pictures(params.bases)
    base = TrainingPictures.of_all(Path(str(user_path(path))) for path in lists)
    with tempfile.TemporaryDirectory() as scratch:
        if source.pictures_inside():
            source = source.unpacked(Path(scratch))
        inspection = inspect(source, data, params.vocabulary, file_digest, base)
    reading, corpus = inspection.reading, inspection.corpus
    report["format"] = reading.format
    report["columns"] = [used._asdict() for used in reading.used]
    report["faults"] = reading.faults
    report["warnings"] = reading.warnings
    report.update(_counts(inspection))
    report["max_words"] = word_limit(corpus, params.vocabulary.max_words)
    report["captions_cut"] = captions_cut(corpus, params.vocabulary.max_words)
    report["warnings"] += length_cautions(corpus, flatten(params.model_dump()))
    report["feature_bytes"] = _feature_bytes(params, corpus.examples)


def _check_models(params: Params, chosen: Collection[str] | None, report: dict[str, Any]) -> None:
    """Add a fault for each pretrained model that cannot be had.

    If a preset chose the model, for a data set that is checked alone, it is only a warning.
    """
    try:
        for base in params.bases:
            refuse_adapter(str(user_path(base)), "base")
        for fault in model_faults(params):
            chosen_by_user = chosen is None or fault.key in chosen
            report["faults" if chosen_by_user else "warnings"].append(fault.message)
    except CapswitchError as error:
        report["faults"].append(str(error))


def _counts(inspection: Inspection) -> dict[str, Any]:
    """Return the report's counts of images, captions and words, and its sample caption."""
    corpus, vocabulary = inspection.corpus, inspection.vocabulary
    word_counts = Counter(corpus.words("train"))
    kept = set(vocabulary.words if vocabulary else ()) & word_counts.keys()
    tokens = max(1, word_counts.total())
    unknown_tokens = sum(word_counts[word] for word in word_counts.keys() - kept)
    frequencies = sorted(word_counts.values(), reverse=True)
    return {
        "images": len(corpus.examples),
        "captions": sum(len(example.captions) for example in corpus.examples),
        "splits": {name: len(corpus.split(name)) for name in SPLITS},
        "vocabulary": {
            "words": len(word_counts),
            "kept": len(kept),
            "seen_once": frequencies.count(1),
            "top_100_share": 100 * sum(frequencies[:100]) / tokens,
            "unknown_share": 100 * unknown_tokens / tokens,
        },
        "sample": {example.file: example.captions[0] for example in corpus.examples[:1]},
    }


def _feature_bytes(params: Params, examples: Sequence[Example]) -> int:
    """Return about how much disk the examples' features will take, as float32."""
    features = params.features
    if features.path and examples:
        files = {example.id: example.file for example in examples}
        return store_bytes(index_by_image(files, Path(str(user_path(features.path)))))
    cells = features.grid**2
    if features.backbone == "pixels":
        side = max(1, features.image_size // features.grid) if features.image_size else 12
        return 4 * len(examples) * cells * (3 * side**2 + 3 + cells)
    dim = _FEATURE_DIMS.get(features.backbone, _LARGEST_FEATURE_DIM)
    config_path = Path(str(user_path(features.backbone)), "config.json")
    if config_path.is_file():
        config = json.loads(config_path.read_bytes())
        config = config.get("vision_config", config)
        dim = config.get("hidden_size") or config.get("hidden_sizes", [dim])[-1]
    return 4 * len(examples) * (cells + 1) * dim


def describe(report: dict[str, Any]) -> str:
    """Return the report of `check` as text for the terminal."""
    lines = []
    if "splits" in report:
        words = report["vocabulary"]
        splits = ", ".join(f"{count:,} {name}" for name, count in report["splits"].items())
        lines += [
            f"Format:     {report['format']}, in {some(report['files'], 3)}",
            *(f"Columns:    {Used(**used)}" for used in report["columns"][:6]),
            f"Images:     {report['images']:,}: {splits}",
            f"Captions:   {report['captions']:,}. Training takes up to {report['max_words']} words "
            f"of each, which cuts {report['captions_cut']:,}.",
            *(f"The first:  {file}: {text[:200]!r}" for file, text in report["sample"].items()),
            f"Vocabulary: {words['words']:,} words in training, of which {words['seen_once']:,} "
            f"occur once. The commonest 100 make {words['top_100_share']:.0f}% of the text.",
            f"            {words['kept']:,} are kept. The others, {words['unknown_share']:.1f}% of "
            "the text, become UNK.",
        ]
    if report.get("files_left"):
        lines.append(f"Not read:   {some(report['files_left'])}")
    if "feature_bytes" in report:
        size = readable_size(report["feature_bytes"])
        lines.append(f"Features:   about {size}, and twice that while they are made")
    lines.append(f"Device:     {report['device']}")
    lines += (f"Warning: {warning}" for warning in report["warnings"])
    lines += (f"Error: {fault}" for fault in report["faults"])
    return "\n".join([*lines, "A run could not start." if report["faults"] else "A run can start."])
