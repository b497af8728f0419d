"""What a Hugging Face `base` is, from its small files alone."""

import json
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.data.hub_files import CONFIG, cached_file, download_config

CAPTIONER_TYPES = ("blip", "git", "vision-encoder-decoder")


def read_config(place: str) -> dict[str, Any]:
    """Return the config.json of a model's folder, or of its name on the Hub."""
    if Path(place).is_dir():
        return read_model_file(Path(place, CONFIG))
    return read_model_file(cached_file(place, CONFIG) or download_config(place, "base"))


def is_chat_model(place: str, key: str = "base") -> bool:
    """Return whether the model is a chat model, and no captioner. Refuse one with its own code."""
    config = read_config(place)
    if "auto_map" in config and not _is_built_in(config.get("model_type")):
        raise CapswitchError(
            f"{key}: '{place}' needs code of its own, which capswitch never runs. Give a model "
            "that transformers itself has."
        )
    return config.get("model_type") not in CAPTIONER_TYPES


def _is_built_in(model_type: Any) -> bool:
    """Return whether transformers has the code for this type of model."""
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    return model_type in CONFIG_MAPPING_NAMES


def read_model_file(path: Path | None) -> dict[str, Any]:
    """Return the file's content, which is empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path and path.is_file() else {}
    except (ValueError, TypeError):
        raise CapswitchError(f"base: {path} is damaged. Download the model again.") from None
