"""Recognise another tool's run by its files. Planning uses this too, so it loads no weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, some, suggest
from capswitch.models.foreign.pickles import read_pickle

OSCAR_WEIGHTS = "pytorch_model.bin"
_TOOLKIT_WEIGHTS = ("model-best.pth", "model.pth")
_ADAPTER_CONFIG = "adapter_config.json"
_ARCHITECTURES = {
    "att2in2": "att2in",
    "updown": "updown",
    "topdown": "updown",
    "butd": "updown",
    "transformer": "transformer",
    # Honda et al.'s fine-tuned runs.
    "poe_a2i2": "att2in",
    "poe_butd": "updown",
    "poe": "transformer",
}


def is_oscar(folder: Path) -> bool:
    """Return whether the folder is Oscar's. A Hugging Face captioner's has another model type."""
    if not (folder / OSCAR_WEIGHTS).is_file():
        return False
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
    return bool(config.get("model_type", "bert") == "bert")


def architecture_of_run(folder: Path) -> str | None:
    """Return the architecture in a folder of Oscar or of the toolkit, or None if it is neither."""
    if is_oscar(folder):
        return "vinvl"
    if not any((folder / name).is_file() for name in _TOOLKIT_WEIGHTS):
        return None
    infos_file = find_infos(find_weights(folder))
    infos = read_pickle(infos_file)
    try:
        return toolkit_architecture(options_in(infos))
    except (KeyError, TypeError):
        raise CapswitchError(
            f"{infos_file} names no caption_model. Give the run's own infos."
        ) from None
    except CapswitchError as error:
        raise CapswitchError(f"{infos_file}: {error}") from None


def options_in(infos: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of `opt`, which is a Namespace or a dictionary."""
    return infos["opt"] if isinstance(infos["opt"], dict) else vars(infos["opt"])


def toolkit_architecture(options: Mapping[str, Any]) -> str:
    """Return our name for the run's `caption_model`."""
    name = options["caption_model"]
    if name not in _ARCHITECTURES:
        raise CapswitchError(f"caption_model is '{name}'. {suggest(name, _ARCHITECTURES)}")
    return _ARCHITECTURES[name]


def find_weights(run: Path) -> Path:
    """Return the file that was named, or else the folder's best weights, or else its latest."""
    if (run / _ADAPTER_CONFIG).is_file() or run.name.startswith("adapter_"):
        raise CapswitchError(
            f"{run} is a LoRA or other PEFT adapter, which must be merged into its model first. "
            "Call PeftModel.from_pretrained(model, folder).merge_and_unload(), and save the result "
            "and its processor with save_pretrained(). That folder needs no import: give it to a "
            "study as base."
        )
    if run.is_file() and run.suffix != ".pkl":
        return run
    for name in _TOOLKIT_WEIGHTS:
        if (run / name).is_file():
            return run / name
    checkpoints = sorted(run.glob("*.ckpt"))
    if len(checkpoints) > 1:
        names = some(path.name for path in checkpoints)
        raise CapswitchError(f"{run} has the Lightning checkpoints {names}. Name one of them.")
    if not checkpoints:
        raise CapswitchError(
            f"{run} has no model-best.pth or model.pth, and no .ckpt. Give a run's folder."
        )
    return checkpoints[0]


def find_infos(weights: Path) -> Path:
    """Return the file beside the weights that has their run's vocabulary and options."""
    infos = sorted(weights.parent.glob("infos*.pkl"))
    if not infos and weights.suffix == ".ckpt":
        raise CapswitchError(
            f"{weights} has no _vocab and _opt, which the toolkit's Lightning trainer stores with "
            "the weights. Give a checkpoint of that trainer, or put its infos_*.pkl beside it."
        )
    is_best = weights.stem.endswith("-best")
    infos = [path for path in infos if path.stem.endswith("-best") == is_best] or infos
    # Numbered snapshots of one run share its name, and its vocabulary.
    name = min((path.stem for path in infos), key=len, default="")
    if not infos or not all(path.stem.startswith(name) for path in infos):
        found = some(path.name for path in infos) or "no infos_*.pkl"
        raise CapswitchError(
            f"{weights.parent} has {found}. Put the infos file that came with {weights.name} "
            "there, and no other: it has the vocabulary."
        )
    return weights.with_name(f"{name}.pkl")
