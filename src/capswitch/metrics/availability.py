"""Whether a metric can run on this machine, found quickly and without PyTorch."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from capswitch.core.registry import METRICS
from capswitch.data.hub_files import find_obstacle

CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_SPICE_JAVA = range(8, 14)
_LOOK_AT_IMAGES = ("clip_score", "ref_clip_score", "judge", "chair")
# One answer for each process, so that a job records as missing what it really left out.
model_obstacle = cache(find_obstacle)


def scorer_folder(name: str) -> Path:
    """Where pycocoevalcap keeps a scorer's jar."""
    package = find_spec("pycocoevalcap")
    assert package and package.submodule_search_locations
    return Path(next(iter(package.submodule_search_locations)), name)


def corenlp_folder(places: Mapping[str, str]) -> Path:
    return Path(places.get("corenlp") or scorer_folder("spice") / "lib")


def obstacle(metric: str, places: Mapping[str, str], has_images: bool) -> str | None:
    """What stops the metric, with the remedy. `places` are the settings, with folders as paths."""
    if metric in ("meteor", "spice") and java_version() is None:
        return "it needs Java, and none on the PATH runs. Install a Java runtime."
    if metric == "chair" and "synonyms" not in places and (cause := _synonyms_obstacle()):
        return cause
    if metric == "chair" and ("objects" in places or "detector_model" not in places):
        return None
    if metric == "spice":
        return _spice_obstacle(corenlp_folder(places))
    if metric in _LOOK_AT_IMAGES and not has_images:
        return "it needs the image files. Say where they are, with data.images or --images."
    for key in METRICS[metric].reads:
        if key.endswith("_model") and (found := model_obstacle(places[key])):
            return found.message(key, places[key])
    return None


def _synonyms_obstacle() -> str | None:
    from capswitch.metrics import objects

    cause = objects.fetch_synonyms()
    return cause and (
        f"its list of objects cannot be downloaded ({cause}). Fetch {objects.PUBLISHED} "
        "elsewhere, and give that file as synonyms."
    )


def java_version() -> int | None:
    java = shutil.which("java")
    if java is None:
        return None
    result = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    found = re.search(r'version "(?:1\.)?(\d+)', result.stderr + result.stdout)
    return int(found[1]) if found else None


def _spice_obstacle(folder: Path) -> str | None:
    faults = []
    if java_version() not in _SPICE_JAVA:
        faults.append(f"it needs Java 8 to 13 on the PATH, not {java_version()}.")
    if missing := [jar for jar in CORENLP_JARS if not (folder / jar).is_file()]:
        faults.append(
            f"{folder} lacks {' and '.join(missing)}. Unpack stanford-corenlp-full-2015-12-09.zip, "
            "and give its folder as corenlp."
        )
    return " Also, ".join(faults) or None
