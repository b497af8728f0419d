"""What a Hugging Face `base` is, and whether it can run here, from its small files alone."""

import json
import os
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.core.machine import gpu_count, output_of
from capswitch.data.hub_files import CONFIG, cached_file, download_config

CAPTIONER_TYPES = ("blip", "git", "vision-encoder-decoder")
_INDEX = "model.safetensors.index.json"


def is_chat_model(place: str) -> bool:
    """Return whether the model is a chat model, and no captioner. Refuse one with its own code."""
    if Path(place).is_dir():
        config = _read_json(Path(place, CONFIG))
    else:
        config = _read_json(cached_file(place, CONFIG) or download_config(place, "base"))
    if "auto_map" in config and not _is_built_in(config.get("model_type")):
        raise CapswitchError(
            f"base: '{place}' needs code of its own, which capswitch never runs. Give a model "
            "that transformers itself has."
        )
    return config.get("model_type") not in CAPTIONER_TYPES


def _is_built_in(model_type: Any) -> bool:
    """Return whether transformers has the code for this type of model."""
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    return model_type in CONFIG_MAPPING_NAMES


def _read_json(path: Path | None) -> dict[str, Any]:
    """Return the file's content, which is empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path and path.is_file() else {}
    except (ValueError, TypeError):
        raise CapswitchError(f"base: {path} is damaged. Download the model again.") from None


def _index_of_shards(place: str) -> Path | None:
    """Return the file that lists the shards of the weights, or None if none can be had."""
    if Path(place).is_dir():
        return Path(place, _INDEX)
    if index := cached_file(place, _INDEX):
        return index
    if cached_file(place, "model.safetensors"):
        return None
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(place, _INDEX, etag_timeout=10))
    except Exception:  # the hub passes on whatever its transport raises
        return None


def require_memory(place: str, device: str) -> None:
    """Refuse a model whose weights alone do not fit. One in a single file is small enough."""
    index = _read_json(_index_of_shards(place))
    needed = index.get("metadata", {}).get("total_size", 0)
    gpu_sizes = _gpu_memory_bytes() if gpu_count(device) else []
    if gpu_sizes:
        where = "a GPU here"
        available = max(gpu_sizes)
    else:
        where = "this machine"
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > available:
        raise CapswitchError(
            f"base: the weights of '{place}' take {needed / 1e9:.0f} GB, and {where} has "
            f"{available / 1e9:.0f} GB. Choose a smaller model, or a larger machine."
        )


def _gpu_memory_bytes() -> list[int]:
    """Return the memory of each NVIDIA GPU here."""
    output = output_of("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits")
    return [int(mebibytes) * 2**20 for mebibytes in (output or "").split() if mebibytes.isdecimal()]
