"""`capswitch import`: a run of self-critical.pytorch or Honda et al.'s code, or of Oscar."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.models.foreign.runs import ForeignRun, read_run
from capswitch.switch.bundle import Manifest


def import_run(run: Path, out: Path) -> dict[str, Any]:
    """Write the model's folder, all of it or nothing, and return a summary of what it holds."""
    if not run.exists():
        raise CapswitchError(f"{run} does not exist. Check the path.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CapswitchError(f"{out} is there already and is not empty. Name a new folder.")
    imported = read_run(run)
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


def _manifest(run: ForeignRun) -> Manifest:
    """Return the run's methods, the default among them, and how to decode."""
    # The paper decodes with the bias product at β′ = 1, and plainly below that.
    has_product = run.settings.get("beta_prime", 0) >= 1
    default = "wft_bp" if has_product else next(iter(run.classifiers), None)
    return Manifest(dict.fromkeys(run.classifiers, run.settings), default, run.decode)


def _write(imported: ForeignRun, out: Path) -> None:
    """Save the model in a scratch folder, and move it to `out` once it is complete."""
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".import-") as scratch:
        folder = Path(scratch, "model")
        imported.model.save(folder, imported.feature_origin)
        _manifest(imported).save(folder, imported.classifiers)
        if out.exists():
            for file in folder.iterdir():
                shutil.move(file, out)
        else:
            folder.rename(out)
