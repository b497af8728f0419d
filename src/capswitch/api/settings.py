"""Read the command line's KEY=VALUE settings.

A path is typed relative to where the user stands, but is read from inside the study. So every value
that names a file or folder is made absolute.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capswitch.config.loading import flatten, parse_yaml
from capswitch.config.locations import is_hub_name
from capswitch.core.errors import CapswitchError
from capswitch.core.plugins import load_plugins
from capswitch.core.registry import ARCHITECTURES, DECODERS, METRICS
from capswitch.pipeline.sources import BUILT_IN_MODELS

_PATH_KEYS = (
    "base",
    "data.path",
    "data.images",
    "features.path",
    "features.boxes",
    "features.tags",
    "evaluate.retriever",
    "evaluate.retriever_vocabulary",
    "evaluate.corenlp",
    "evaluate.objects",
    "evaluate.synonyms",
)
_MODEL_FEATURES_KEY = re.compile(r"features\.per_model\.[^.]+\.(path|boxes|tags)")
# Keys with these endings take the name of a Hugging Face model, or its folder.
_MODEL_KEY_ENDINGS = (".backbone", ".text_encoder", "_model")


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """Return the value of each dotted key, with paths made absolute."""
    values: dict[str, Any] = {}
    for setting in settings:
        values |= _parse_setting(setting)
    if "plugins" in values:
        files = values["plugins"] or []
        if not isinstance(files, list):
            files = [files]
        values["plugins"] = [_absolute(str(file)) for file in files]
        load_plugins(values["plugins"])  # their keys can name files too
    return {key: _with_absolute_paths(key, value) for key, value in values.items()}


def _with_absolute_paths(key: str, value: Any) -> Any:
    if key == "base" and isinstance(value, list):
        return [_with_absolute_paths(key, item) for item in value]
    if isinstance(value, str) and value and _names_a_path(key, value):
        return _absolute(value)
    return value


def _parse_setting(setting: str) -> dict[str, Any]:
    """Return one key with its value, or several if the value is a YAML mapping."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise CapswitchError(f"--set {setting}: write KEY=VALUE, such as decode.beam_size=3.")
    if text in ("", "null"):
        return {key: None}
    if key == "data.separator":
        return {key: text.replace("\\t", "\t")}
    is_list = key == "base" and text.startswith("[") and not os.path.exists(text)
    if _names_a_path(key, text) and not is_list:  # not as YAML, where 2024 would be a number
        return {key: text}
    return flatten({key: parse_yaml(text, f"--set {key}")})


def _names_a_path(key: str, text: str) -> bool:
    """Return whether this value of the key is a file or folder, and not a name or other text."""
    if key == "base" and is_hub_name(text):
        return False
    if key in _PATH_KEYS or _MODEL_FEATURES_KEY.fullmatch(key):
        return True
    path = os.path.expanduser(text)
    if key.endswith(_MODEL_KEY_ENDINGS) or key in _architectures_model_keys():
        if text in BUILT_IN_MODELS:
            return False
        return text.startswith((".", "~")) or os.path.isdir(path)
    if key in _plugin_keys():
        # A bare word such as `fast` is a choice, even if a folder has that name.
        return os.path.isfile(path) or ("/" in text and os.path.isdir(path))
    return False


def _architectures_model_keys() -> set[str]:
    """Return the keys by which an architecture names a pretrained model."""
    return {
        f"architectures.{name}.{key}"
        for name, architecture in ARCHITECTURES.items()
        for key in architecture.model_keys
    }


def _plugin_keys() -> set[str]:
    """Return the plug-ins' keys that can hold a path. Those of a grid cannot."""
    sections = [("evaluate", metric) for metric in METRICS.plugged.values()]
    sections += [("decode", decoder) for decoder in DECODERS.plugged.values()]
    for name, architecture in ARCHITECTURES.plugged.items():
        sections.append((f"architectures.{name}", architecture))
    return {f"{section}.{key}" for section, component in sections for key in component.keys}


def _absolute(text: str) -> str:
    return str(Path(os.path.expanduser(text)).absolute())
