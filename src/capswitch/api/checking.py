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
from capswitch.data.corpus import SPLITS
from capswitch.data.features.disk import readable_size
from capswitch.data.features.importing import index_by_image, store_bytes
from capswitch.data.hub_files import refuse_adapter
from capswitch.data.lengths import captions_cut, length_cautions, word_limit
from capswitch.data.readers.reading import Used
from capswitch.data.training_pictures import TrainingPictures
from capswitch.pipeline.pretrained_models import model_faults
from capswitch.stages.corpus import Inspection, inspect

_BACKBONE_VALUES = {"facebook/dinov2-small": 384}
_MOST_VALUES = 2048  # a ResNet's, and assumed for a backbone that is not at hand


def params_for(data: str | None, preset: str | None, settings: Sequence[str]) -> Params:
    """The study's own parameters, or for a path that is given, a preset's."""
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
    report["device"], unusable = probe_device(params.device)
    try:
        source = find_source(str(user_path(params.data.path)), user_path(params.data.images))
        report["files"] = list(map(str, source.annotations))
        report["files_left"] = list(map(str, source.left))
        data = Data(**dict(params.data), needs_images=params.features.path is None)
        listed = user_path(base_pictures(params.base))
        base = TrainingPictures.load(Path(listed)) if listed else None
        with tempfile.TemporaryDirectory() as scratch:
            source = source.unpacked(Path(scratch)) if source.pictures_inside() else source
            found = inspect(source, data, params.vocabulary, file_digest, base)
        report |= {"format": found.reading.format}
        report |= {"columns": [each._asdict() for each in found.reading.used]}
        report |= {"faults": found.reading.faults, "warnings": found.reading.warnings}
        report |= _counts(found)
        report["max_words"] = word_limit(found.corpus, params.vocabulary.max_words)
        report["captions_cut"] = captions_cut(found.corpus, params.vocabulary.max_words)
        report["warnings"] += length_cautions(found.corpus, flatten(params.model_dump()))
        report["feature_bytes"] = _feature_bytes(params, found)
    except CapswitchError as error:
        report["faults"].append(str(error))
    except OSError as error:
        report["faults"].append(explain_os_error(error))
    if 2 * report.get("feature_bytes", 0) > (free := shutil.disk_usage(".").free):
        report["warnings"].append(f"This disk has {readable_size(free)} free, which is too little.")
    report["warnings"] += filter(None, [unusable])
    _check_models(params, chosen, report)
    return report


def _check_models(params: Params, chosen: Collection[str] | None, report: dict[str, Any]) -> None:
    """A preset's model that cannot be had is no fault of a data set that is checked alone."""
    try:
        if params.base:
            refuse_adapter(str(user_path(params.base)), "base")
        for fault in model_faults(params):
            is_users = chosen is None or fault.key in chosen
            report["faults" if is_users else "warnings"].append(fault.message)
    except CapswitchError as error:
        report["faults"].append(str(error))


def _counts(found: Inspection) -> dict[str, Any]:
    examples, counts = found.corpus.examples, Counter(found.corpus.words("train"))
    kept = set(found.vocabulary.words if found.vocabulary else ()) & counts.keys()
    tokens, ordered = max(1, counts.total()), sorted(counts.values(), reverse=True)
    return {
        "images": len(examples),
        "captions": sum(len(example.captions) for example in examples),
        "splits": {name: len(found.corpus.split(name)) for name in SPLITS},
        "vocabulary": {
            "words": len(counts),
            "kept": len(kept),
            "seen_once": ordered.count(1),
            "top_100_share": 100 * sum(ordered[:100]) / tokens,
            "unknown_share": 100 * sum(counts[word] for word in counts.keys() - kept) / tokens,
        },
        "sample": {each.file: each.captions[0] for each in examples[:1]},
    }


def _feature_bytes(params: Params, found: Inspection) -> int:
    features, examples = params.features, found.corpus.examples
    if features.path and examples:
        files = {example.id: example.file for example in examples}
        return store_bytes(index_by_image(files, Path(str(user_path(features.path)))))
    cells = features.grid**2
    if features.backbone == "pixels":
        side = max(1, features.image_size // features.grid) if features.image_size else 12
        return 4 * len(examples) * cells * (3 * side**2 + 3 + cells)
    values = _BACKBONE_VALUES.get(features.backbone, _MOST_VALUES)
    if (config := Path(str(user_path(features.backbone)), "config.json")).is_file():
        sizes = json.loads(config.read_bytes())
        sizes = sizes.get("vision_config", sizes)
        values = sizes.get("hidden_size") or sizes.get("hidden_sizes", [values])[-1]
    return 4 * len(examples) * (cells + 1) * values


def describe(report: dict[str, Any]) -> str:
    lines = []
    if "splits" in report:
        words, splits = report["vocabulary"], report["splits"]
        lines += [
            f"Format:     {report['format']}, in {some(report['files'], 3)}",
            *(f"Columns:    {Used(**each)}" for each in report["columns"][:6]),
            f"Images:     {report['images']:,}: " + ", ".join(f"{splits[n]:,} {n}" for n in splits),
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
