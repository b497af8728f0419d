"""The files of a Hugging Face model: their revision, and whether they can be had.

Planning uses this too, so it imports neither PyTorch nor transformers.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from capswitch.core.errors import CapswitchError

CONFIG = "config.json"
_ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = (  # in the order that transformers tries them
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TIMEOUT_SECONDS = 10
_REMEDIES = {
    401: "It is gated, private or misspelt. If gated, accept its terms and run: hf auth login",
    403: "It may be gated. Accept its terms on the hub, and run: hf auth login",
    404: "Correct its name.",
}
_DOWNLOAD_ELSEWHERE = "Try again with a network, or download it elsewhere and give its folder."


class Obstacle(NamedTuple):
    """Why a model cannot be had."""

    cause: str
    remedy: str
    is_certain: bool = True  # False if the hub gave no verdict, as it may on another machine

    def message(self, key: str, place: str) -> str:
        return f"{key}: '{place}' cannot be had: {self.cause}. {self.remedy}"


_ADAPTER = Obstacle(
    "it is a LoRA or other PEFT adapter, and no whole model",
    "First merge it into its model with peft's merge_and_unload(), and save that model and its "
    "processor with save_pretrained(). Then give that folder to a study, for example as base.",
)


def refuse_adapter(place: str | Path, key: str) -> None:
    """Raise if the folder holds a PEFT adapter in place of a whole model."""
    if _is_adapter(Path(place)):
        raise CapswitchError(_ADAPTER.message(key, str(place)))


def _is_adapter(folder: Path) -> bool:
    return (folder / _ADAPTER_CONFIG).is_file() and _weights_file(folder) is None


def find_obstacle(place: str) -> Obstacle | None:
    """Return what keeps a model's name or folder from loading, or None.

    Nothing is downloaded, and the hub is asked only if the cache lacks a part of the model.
    """
    if Path(place).is_dir():
        return _folder_obstacle(Path(place))
    snapshot = _cached_snapshot(place)
    if snapshot and _has_weights(snapshot):
        return _damage(snapshot, f"Run: hf download {place} --force-download")
    import huggingface_hub

    try:
        url = huggingface_hub.hf_hub_url(place, CONFIG)
        huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
    except Exception as error:  # the hub passes on whatever its transport raises
        return _hub_obstacle(place, error)
    return None


def resolve_revision(place: str, key: str) -> str | None:
    """Return the commit that a model's name stands for now, or None for a folder.

    Without a network, that is the commit which the cache has.
    """
    if Path(place).is_dir():
        return None
    return download_config(place, key).parent.name  # the cache names a snapshot by its commit


def recorded_revision(origin: Mapping[str, Any]) -> str | None:
    """Return the revision of the model that made these features.

    Where none was recorded, the one in this machine's cache is the likeliest.
    """
    if origin.get("revision"):
        return str(origin["revision"])
    snapshot = _cached_snapshot(origin["backbone"])
    return snapshot.name if snapshot else None


def download_config(name: str, key: str) -> Path:
    """Return the path of the hub's newest config.json, or of the cached one without a network."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, CONFIG, etag_timeout=_TIMEOUT_SECONDS))
    except Exception as error:  # the hub passes on whatever its transport raises
        raise CapswitchError(_hub_obstacle(name, error).message(key, name)) from None


def optional_file(name: str, file: str) -> Path | None:
    """Return the path of a file that a model on the hub may have, or None if it cannot be had."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, file, etag_timeout=_TIMEOUT_SECONDS))
    except Exception:  # `download_config` names any fault that is the whole model's
        return None


def download_snapshot(name: str, revision: str, key: str) -> Path:
    """Return the cache's folder with all the files of a model's revision."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, revision=revision))
    except Exception as error:  # the hub passes on whatever its transport raises
        raise CapswitchError(_hub_obstacle(name, error).message(key, name)) from None


def cached_file(name: str, file: str) -> Path | None:
    """Return the cache's copy of one of a model's files, without asking the hub."""
    import huggingface_hub

    try:
        path = huggingface_hub.try_to_load_from_cache(name, file)
    except ValueError:  # it is no model's name
        return None
    return Path(path) if isinstance(path, str) else None


def _cached_snapshot(name: str) -> Path | None:
    """Return the cache's folder of the model's files, or None. Its name is the revision."""
    config = cached_file(name, CONFIG)
    return config.parent if config else None


def _hub_obstacle(name: str, error: Exception) -> Obstacle:
    """Return the cause and remedy of an error that a request to the hub raised."""
    from huggingface_hub.errors import HFValidationError

    if isinstance(error, HFValidationError):
        return Obstacle("it is neither a folder nor a model's name", "Check the path.")
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    status = getattr(response, "status_code", None)
    if status is None:
        cause = "the hub cannot be reached, and the cache lacks all or part of the model"
        return Obstacle(cause, _DOWNLOAD_ELSEWHERE, is_certain=False)
    if status == 404 and _hub_has_adapter(name):
        return _ADAPTER
    remedy = _REMEDIES.get(status, _DOWNLOAD_ELSEWHERE)
    return Obstacle(f"the hub answers {status}", remedy, is_certain=status in _REMEDIES)


def _hub_has_adapter(name: str) -> bool:
    import huggingface_hub

    try:
        return bool(huggingface_hub.file_exists(name, _ADAPTER_CONFIG))
    except Exception:  # the first answer stands
        return False


def _folder_obstacle(folder: Path) -> Obstacle | None:
    """Return what keeps a model's folder from loading, or None."""
    remedy = "Give a folder that save_pretrained() or `hf download` has filled."
    if _is_adapter(folder):
        return _ADAPTER
    if not (folder / CONFIG).is_file():
        return Obstacle(f"the folder has no {CONFIG}", remedy)
    if not _has_weights(folder):
        return Obstacle("the folder lacks all or part of the weights", remedy)
    return _damage(folder, "Download or save the model again.")


def _weights_file(folder: Path) -> Path | None:
    """Return the file that holds the weights, or the index that lists their shards."""
    return next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)


def _shards(folder: Path) -> list[Path]:
    """Return the files that the weights should be in. A damaged index stands for its shards."""
    weights = _weights_file(folder)
    if weights is None:
        return []
    if weights.suffix != ".json" or _is_damaged(weights):
        return [weights]
    names = json.loads(weights.read_bytes()).get("weight_map", {}).values()
    return [folder / name for name in sorted(set(names))]


def _has_weights(folder: Path) -> bool:
    shards = _shards(folder)
    return bool(shards) and all(shard.is_file() for shard in shards)


def _damage(folder: Path, remedy: str) -> Obstacle | None:
    """Return an obstacle that names the first damaged file of the model, or None."""
    for path in (folder / CONFIG, *_shards(folder)):
        if _is_damaged(path):
            return Obstacle(f"{path} is damaged or cut short", remedy)
    return None


def _is_damaged(path: Path) -> bool:
    """Return whether a JSON or safetensors file is unreadable. A .bin is not looked at."""
    try:
        if path.suffix == ".json":
            return not isinstance(json.loads(path.read_bytes()), dict)
        if path.suffix == ".safetensors":
            with safe_open(path, framework="numpy"):  # holds the header against the file's length
                pass
    except (SafetensorError, ValueError):
        return True
    return False
