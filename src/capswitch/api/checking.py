"""`capswitch check`: what a data set holds, what a study lacks, and all their faults."""

import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from capswitch.api.settings import parse_settings
from capswitch.api.workspace import preset_params
from capswitch.config.job_params import Data
from capswitch.config.loading import PARAMS, flatten, load_params, parse_yaml, validate
from capswitch.config.locations import base_pictures, find_source, user_path
from capswitch.config.schema import Params
from capswitch.core.digests import file_digest
from capswitch.core.errors import CapswitchError, some
from capswitch.core.gpus import probe_device
from capswitch.data.corpus import SPLITS, Example
from capswitch.data.features.importing import index_by_image, store_bytes
from capswitch.data.lengths import captions_cut, length_cautions, word_limit
from capswitch.data.readers.reading import Used
from capswitch.data.training_pictures import TrainingPictures
from capswitch.pipeline.input_files import missing_inputs
from capswitch.pipeline.inventory import Inventory, collecting, take_inventory
from capswitch.pipeline.needs import FeatureSize, assumed_feature_size, backbone_feature_size
from capswitch.stages.corpus import Inspection, inspect


def params_for(data: str | None, preset: str | None, settings: Sequence[str]) -> Params:
    """Return this study's parameters, or a preset's if `data` gives a path."""
    if data is None and not PARAMS.exists():
        raise CapswitchError("There is no study here. Name a folder or a file of captions.")
    if data is None:
        return load_params(overrides=parse_settings(settings), as_text=False)
    text = preset_params(preset or "photos", [*settings, f"data.path={data}"])
    return validate(parse_yaml(text, PARAMS), "--set")


def check(params: Params, chosen: Collection[str] | None = None) -> dict[str, Any]:
    """Return what the data holds, and all faults. Outside a study, --set gave `chosen`."""
    report: dict[str, Any] = {"images": 0, "captions": 0, "faults": [], "warnings": []}
    report["device"], device_fault = probe_device(params.device)
    missing_keys = {each.key for each in missing_inputs(params)}
    features, has_images = None, True
    if params.data.path and not missing_keys & {"data.path", "data.images"}:
        with collecting(report["faults"]):
            inspection = _check_data(params, report)
            has_images = not params.features.path or bool(inspection.files)
            examples = inspection.corpus.examples
            if "features.path" in missing_keys:
                features = assumed_feature_size(len(examples))
            else:
                features = _feature_size(params, examples)
            report["feature_bytes"] = features.total_bytes
    if device_fault:
        report["faults"].append(device_fault)
    inventory = take_inventory(params, features, has_images=has_images, chosen_keys=chosen)
    inventory.faults = list(dict.fromkeys(report["faults"] + inventory.faults))
    inventory.warnings[:0] = report["warnings"]
    return report | asdict(inventory)


def _check_data(params: Params, report: dict[str, Any]) -> Inspection:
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
    report["faults"] += reading.faults
    report["warnings"] += reading.warnings
    report.update(_counts(inspection))
    report["max_words"] = word_limit(corpus, params.vocabulary.max_words)
    report["captions_cut"] = captions_cut(corpus, params.vocabulary.max_words)
    report["warnings"] += length_cautions(corpus, flatten(params.model_dump()))
    return inspection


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


def _feature_size(params: Params, examples: Sequence[Example]) -> FeatureSize:
    """Return about how much disk the examples' features will take. Raise if one has none."""
    if params.features.path and examples:
        files = {example.id: example.file for example in examples}
        index = index_by_image(files, Path(str(user_path(params.features.path))))
        return FeatureSize(store_bytes(index))
    return backbone_feature_size(params, len(examples))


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
    inventory = Inventory(**{field.name: report[field.name] for field in fields(Inventory)})
    lines += inventory.need_lines()
    lines.append(f"Device:     {report['device']}")
    lines += (f"Warning: {warning}" for warning in report["warnings"])
    lines += (f"Error: {fault}" for fault in report["faults"])
    return "\n".join([*lines, "A run could not start." if report["faults"] else "A run can start."])
