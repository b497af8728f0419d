"""Read a run of self-critical.pytorch, of Honda et al.'s code, or of Oscar."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.pickles import read_pickle, read_weights, unpickle_tensor
from capswitch.models.foreign.run_files import OSCAR_WEIGHTS, find_infos, find_weights, options_in
from capswitch.models.foreign.toolkit import from_toolkit

_FROZEN = "base_model."  # under this prefix a fine-tuned run keeps the model that it started from
_FROZEN_CLASSIFIERS = ("logit", "generator.proj", "model.generator.proj")


class ForeignRun(NamedTuple):
    """Another tool's run, converted."""

    weights_file: Path
    model: Captioner  # of a fine-tuned run, as it was before the switch
    classifiers: dict[str, Classifier]  # those of a fine-tuned run, by method
    settings: dict[str, float]  # that they were tuned with
    decode: dict[str, Any]  # how that tool decodes

    @property
    def feature_origin(self) -> dict[str, Any]:
        """What is known of its features, as a stored model records that."""
        return {"backbone": None, "imported": self.weights_file.name}


def read_run(run: Path) -> ForeignRun:
    """Return the run in a folder, or in a file of weights. No code in its files is run."""
    if (run / OSCAR_WEIGHTS).is_file() or run.name == OSCAR_WEIGHTS:
        return _read_oscar(run)
    return _read_toolkit(run)


def _read_oscar(run: Path) -> ForeignRun:
    from capswitch.models.foreign.oscar import DECODE, from_oscar  # brings transformers

    folder = run if run.is_dir() else run.parent
    try:
        return ForeignRun(folder / OSCAR_WEIGHTS, from_oscar(folder), {}, {}, DECODE)
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        cause = " ".join(repr(error).split())[:400]
        raise CapswitchError(
            f"The files in {folder} do not fit together ({cause}). All must be of one checkpoint."
        ) from None


def _read_toolkit(run: Path) -> ForeignRun:
    """Return the model and any fine-tuned classifiers of a self-critical.pytorch run."""
    weights_file = find_weights(run)
    weights = read_weights(weights_file)
    if "_vocab" in weights and "_opt" in weights:  # the Lightning trainer writes no infos file
        infos_file = weights_file
        infos = {
            "vocab": unpickle_tensor(weights.pop("_vocab"), weights_file),
            "opt": unpickle_tensor(weights.pop("_opt"), weights_file),
        }
    else:
        infos_file = find_infos(weights_file)
        infos = read_pickle(infos_file)
    trained = {key: tensor for key, tensor in weights.items() if not key.startswith(_FROZEN)}
    try:
        options = options_in(infos)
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
    return ForeignRun(weights_file, model, classifiers, settings, {"max_steps": steps})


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
