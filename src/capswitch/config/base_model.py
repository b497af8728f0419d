"""What a Hugging Face `base` is, and whether it can run here, from its small files alone."""

import json
import os
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError
from capswitch.core.machine import gpu_count, output_of

CAPTIONER_TYPES = ("blip", "git", "vision-encoder-decoder")


def is_chat_model(place: str) -> bool:
    config = _small_file(place, "config.json") or {}
    if "auto_map" in config and not _is_built_in(config.get("model_type")):
        raise CapswitchError(
            f"base: '{place}' needs code of its own, which capswitch never runs. Give a model "
            "that transformers itself has."
        )
    return config.get("model_type") not in CAPTIONER_TYPES


def _is_built_in(kind: Any) -> bool:
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    return kind in CONFIG_MAPPING_NAMES


def _small_file(place: str, name: str) -> dict[str, Any] | None:
    path = Path(place, name) if Path(place).is_dir() else _downloaded(place, name)
    try:
        return dict(json.loads(path.read_bytes())) if path and path.is_file() else None
    except (ValueError, TypeError):
        raise CapswitchError(f"base: {path} is damaged. Download the model again.") from None


def _downloaded(place: str, name: str) -> Path | None:
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(place, name), str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(place, name, etag_timeout=10))
    except Exception as error:  # the hub passes on whatever its transport raises
        if name != "config.json":
            return None
        answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        status = getattr(answer, "status_code", None)
        remedy = {
            401: "It is gated, private or misspelt. If gated, accept its terms and: hf auth login",
            403: "It may be gated. Accept its terms on the hub, and run: hf auth login",
            404: "Correct its name.",
        }.get(status or 0, "Download it elsewhere, and give its folder.")
        cause = f"the hub answers {status}" if status else "the hub cannot be reached"
        raise CapswitchError(f"base: '{place}' cannot be had: {cause}. {remedy}") from None


def require_memory(place: str, device: str) -> None:
    """The weights alone must fit. A model in one file is small enough not to ask."""
    index = _small_file(place, "model.safetensors.index.json") or {}
    needed = index.get("metadata", {}).get("total_size", 0)
    where, room = "this machine", os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if gpu_count(device):
        listed = output_of(
            "nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"
        )
        if sizes := [int(each) << 20 for each in (listed or "").split() if each.isdecimal()]:
            where, room = "a GPU here", max(sizes)
    if needed > room:
        raise CapswitchError(
            f"base: the weights of '{place}' take {needed / 1e9:.0f} GB, and {where} has "
            f"{room / 1e9:.0f} GB. Choose a smaller model, or a larger machine."
        )
