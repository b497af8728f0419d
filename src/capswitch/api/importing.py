"""`capswitch import`: a run of self-critical.pytorch or the first paper's code, or of Oscar."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from torch import Tensor

from capswitch.core.errors import CapswitchError, some
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.pickles import read_pickle, read_weights
from capswitch.models.foreign.toolkit import from_toolkit
from capswitch.switch.bundle import Manifest

_FROZEN = "base_model."
_FROZEN_CLASSIFIERS = ("logit", "generator.proj", "model.generator.proj")
_OSCAR = "pytorch_model.bin"
Imported = tuple[Path, Captioner, Manifest, dict[str, Classifier]]  # first the file of the weights


def import_run(run: Path, out: Path) -> str:
    """Write the model's folder whole or not at all, and say what it holds."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CapswitchError(f"{out} is there already and is not empty. Name a new folder.")
    is_oscar = (run / _OSCAR).is_file() or run.name == _OSCAR
    weights_file, model, manifest, classifiers = (_oscar if is_oscar else _toolkit)(run)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".import-") as scratch:
        folder = Path(scratch, "model")
        model.save(folder, {"backbone": None, "imported": weights_file.name})
        manifest.save(folder, classifiers)
        if out.exists():
            for file in folder.iterdir():
                shutil.move(file, out)
        else:
            folder.rename(out)
    words = (
        f"{len(model.vocabulary):,} tokens" if is_oscar else f"{len(model.vocabulary) - 1:,} words"
    )
    switch = f"the switch {some(classifiers)}" if classifiers else "no switch"
    return (
        f"{model.settings['architecture']} from {weights_file.name}, with "
        f"{words}, features of {model.settings['feature_size']:,} "
        f"values and {switch}"
    )


def _oscar(run: Path) -> Imported:
    from capswitch.models.foreign.oscar import DECODE, from_oscar  # brings transformers

    folder = run if run.is_dir() else run.parent
    try:
        return folder / _OSCAR, from_oscar(folder), Manifest({}, None, DECODE), {}
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        cause = " ".join(repr(error).split())[:400]
        raise CapswitchError(
            f"The files in {folder} do not fit together ({cause}). All must be of one checkpoint."
        ) from None


def _toolkit(run: Path) -> Imported:
    weights_file, infos_file = _files(run)
    infos, weights = read_pickle(infos_file), read_weights(weights_file)
    own = {key: tensor for key, tensor in weights.items() if not key.startswith(_FROZEN)}
    try:
        options = infos["opt"] if isinstance(infos["opt"], dict) else vars(infos["opt"])
        model = from_toolkit(own, options, infos["vocab"])
        classifiers, settings = _switch(model, weights, options)
        steps = int(options.get("max_length", 20) or options["seq_length"])
    except KeyError as error:
        raise CapswitchError(f"{infos_file} lacks {error}. Give the run's own infos.") from None
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        cause = " ".join(str(error).split())[:400]
        raise CapswitchError(
            f"{weights_file} does not fit {infos_file.name} ({cause}). Both must be of one run."
        ) from None
    # The paper decodes with the bias product at β′ = 1, and plainly below that.
    default = "wft_bp" if settings.get("beta_prime", 0) >= 1 else next(iter(classifiers), None)
    manifest = Manifest(dict.fromkeys(classifiers, settings), default, {"max_steps": steps})
    return weights_file, model, manifest, classifiers


def _files(run: Path) -> tuple[Path, Path]:
    """The best weights if there are any, or else the latest, or the file that was named."""
    wanted = [run] if run.is_file() else [run / "model-best.pth", run / "model.pth"]
    weights = next((path for path in wanted if path.is_file()), None)
    if weights is None or weights.suffix == ".pkl":
        raise CapswitchError(f"{run} has no model-best.pth or model.pth. Give a run's folder.")
    infos = sorted(weights.parent.glob("infos*.pkl"))
    best = weights.stem.endswith("-best")
    infos = [path for path in infos if path.stem.endswith("-best") == best] or infos
    # Numbered snapshots of one run share its name, and its vocabulary.
    name = min((path.stem for path in infos), key=len, default="")
    if not infos or not all(path.stem.startswith(name) for path in infos):
        found = some(path.name for path in infos) or "no infos_*.pkl"
        raise CapswitchError(
            f"{weights.parent} has {found}. It needs exactly this run's, which has the vocabulary."
        )
    return weights, weights.with_name(f"{name}.pkl")


def _switch(
    model: Captioner, weights: dict[str, Tensor], options: dict[str, Any]
) -> tuple[dict[str, Classifier], dict[str, float]]:
    """A fine-tuned run carries the RL model's classifier, which becomes the model's own again."""
    names = (f"{_FROZEN}{name}" for name in _FROZEN_CLASSIFIERS)
    name = next((name for name in names if f"{name}.weight" in weights), None)
    if name is None:
        return {}, {}
    tuned = model.classifier.copy()
    model.output.load_state_dict({key: weights[f"{name}.{key}"] for key in Classifier._fields})
    if options.get("simple_ft"):
        return {"sft": tuned}, {}
    beta_prime = float(options["poe_temp"])
    product = tuned.plus(model.classifier.copy(), beta_prime)
    return {"wft": tuned, "wft_bp": product}, {"beta_prime": beta_prime}
