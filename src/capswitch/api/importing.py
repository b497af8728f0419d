"""`capswitch import`: a run of self-critical.pytorch or Honda et al.'s code, or of Oscar."""

import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from capswitch.core.errors import CapswitchError, some
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.pickles import read_pickle, read_weights, unpickle_tensor
from capswitch.models.foreign.toolkit import from_toolkit
from capswitch.switch.bundle import Manifest

_FROZEN = "base_model."  # under this prefix a fine-tuned run keeps the model that it started from
_FROZEN_CLASSIFIERS = ("logit", "generator.proj", "model.generator.proj")
_OSCAR = "pytorch_model.bin"
_ADAPTER_CONFIG = "adapter_config.json"


class Imported(NamedTuple):
    """A converted run, not yet saved."""

    weights_file: Path
    model: Captioner
    manifest: Manifest
    classifiers: dict[str, Classifier]


def import_run(run: Path, out: Path) -> dict[str, Any]:
    """Write the model's folder, all of it or nothing, and return a summary of what it holds."""
    if not run.exists():
        raise CapswitchError(f"{run} does not exist. Check the path.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CapswitchError(f"{out} is there already and is not empty. Name a new folder.")
    is_oscar = (run / _OSCAR).is_file() or run.name == _OSCAR
    imported = _read_oscar(run) if is_oscar else _read_toolkit(run)
    _write(imported, out)
    model = imported.model
    return {
        "out": str(out),
        "weights": str(imported.weights_file),
        "architecture": model.settings["architecture"],
        "vocabulary_size": len(model.vocabulary),
        "feature_size": model.settings["feature_size"],
        "norm_att_feat": model.settings.get("unit_regions", False),
        "methods": list(imported.classifiers),
    }


def describe(summary: dict[str, Any]) -> str:
    """Return the summary of `import_run` as a sentence."""
    if summary["architecture"] == "vinvl":
        vocabulary = f"{summary['vocabulary_size']:,} tokens"
    else:
        vocabulary = f"{summary['vocabulary_size'] - 1:,} words"  # less the end token
    switch = f"the switch {some(summary['methods'])}" if summary["methods"] else "no switch"
    return (
        f"{summary['out']} now has {summary['architecture']} from {Path(summary['weights']).name}, "
        f"with {vocabulary}, features of {summary['feature_size']:,} values and {switch}."
    )


def _write(imported: Imported, out: Path) -> None:
    """Save the model in a scratch folder, and move it to `out` once it is complete."""
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".import-") as scratch:
        folder = Path(scratch, "model")
        imported.model.save(folder, {"backbone": None, "imported": imported.weights_file.name})
        imported.manifest.save(folder, imported.classifiers)
        if out.exists():
            for file in folder.iterdir():
                shutil.move(file, out)
        else:
            folder.rename(out)


def _read_oscar(run: Path) -> Imported:
    from capswitch.models.foreign.oscar import DECODE, from_oscar  # brings transformers

    folder = run if run.is_dir() else run.parent
    try:
        return Imported(folder / _OSCAR, from_oscar(folder), Manifest({}, None, DECODE), {})
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        cause = " ".join(repr(error).split())[:400]
        raise CapswitchError(
            f"The files in {folder} do not fit together ({cause}). All must be of one checkpoint."
        ) from None


def _read_toolkit(run: Path) -> Imported:
    """Return the model and any fine-tuned classifiers of a self-critical.pytorch run."""
    weights_file = _weights_file(run)
    weights = read_weights(weights_file)
    if "_vocab" in weights and "_opt" in weights:  # the Lightning trainer writes no infos file
        infos_file = weights_file
        infos = {
            "vocab": unpickle_tensor(weights.pop("_vocab"), weights_file),
            "opt": unpickle_tensor(weights.pop("_opt"), weights_file),
        }
    else:
        infos_file = _infos_file(weights_file)
        infos = read_pickle(infos_file)
    trained = {key: tensor for key, tensor in weights.items() if not key.startswith(_FROZEN)}
    try:
        options = infos["opt"] if isinstance(infos["opt"], dict) else vars(infos["opt"])
        model = from_toolkit(trained, options, infos["vocab"])
        classifiers, settings = _split_off_switch(model, weights, options)
        steps = int(options.get("max_length", 20) or options["seq_length"])
    except KeyError as error:
        raise CapswitchError(f"{infos_file} lacks {error}. Give the run's own infos.") from None
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        cause = " ".join(str(error).split())[:400]
        if infos_file == weights_file:
            raise CapswitchError(
                f"The weights in {weights_file} do not fit the options beside them ({cause}). "
                "Give a run of the toolkit's unchanged models."
            ) from None
        raise CapswitchError(
            f"{weights_file} does not fit {infos_file.name} ({cause}). Both must be of one run."
        ) from None
    # The paper decodes with the bias product at β′ = 1, and plainly below that.
    default = "wft_bp" if settings.get("beta_prime", 0) >= 1 else next(iter(classifiers), None)
    manifest = Manifest(dict.fromkeys(classifiers, settings), default, {"max_steps": steps})
    return Imported(weights_file, model, manifest, classifiers)


def _weights_file(run: Path) -> Path:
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
    for path in (run / "model-best.pth", run / "model.pth"):
        if path.is_file():
            return path
    checkpoints = sorted(run.glob("*.ckpt"))
    if len(checkpoints) > 1:
        names = some(path.name for path in checkpoints)
        raise CapswitchError(f"{run} has the Lightning checkpoints {names}. Name one of them.")
    if not checkpoints:
        raise CapswitchError(
            f"{run} has no model-best.pth or model.pth, and no .ckpt. Give a run's folder."
        )
    return checkpoints[0]


def _infos_file(weights: Path) -> Path:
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
            f"{weights.parent} has {found}. It needs exactly this run's, which has the vocabulary."
        )
    return weights.with_name(f"{name}.pkl")


def _split_off_switch(
    model: Captioner, weights: dict[str, Tensor], options: dict[str, Any]
) -> tuple[dict[str, Classifier], dict[str, float]]:
    """Return a fine-tuned run's classifiers and settings, and give `model` back its RL one."""
    prefixes = (f"{_FROZEN}{name}" for name in _FROZEN_CLASSIFIERS)
    prefix = next((prefix for prefix in prefixes if f"{prefix}.weight" in weights), None)
    if prefix is None:  # the run was not fine-tuned
        return {}, {}
    tuned = model.classifier.copy()
    model.output.load_state_dict({key: weights[f"{prefix}.{key}"] for key in Classifier._fields})
    if options.get("simple_ft"):
        return {"sft": tuned}, {}
    beta_prime = float(options["poe_temp"])
    product = tuned.plus(model.classifier.copy(), beta_prime)
    return {"wft": tuned, "wft_bp": product}, {"beta_prime": beta_prime}
