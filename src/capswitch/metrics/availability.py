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
_CORENLP_URL = "http://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
_SPICE_JAVA_VERSIONS = range(8, 14)
_METRICS_THAT_NEED_IMAGES = ("clip_score", "ref_clip_score", "judge", "bags", "chair")
# One answer for each process, so that a job records as missing what it really left out.
model_obstacle = cache(find_obstacle)


def scorer_folder(name: str) -> Path:
    """Return the folder in which pycocoevalcap keeps a scorer's jar."""
    package = find_spec("pycocoevalcap")
    assert package and package.submodule_search_locations
    return Path(next(iter(package.submodule_search_locations)), name)


def corenlp_folder(settings: Mapping[str, str]) -> Path:
    """Return the folder of CoreNLP's jars: the setting `corenlp`, or else pycocoevalcap's."""
    return Path(settings.get("corenlp") or scorer_folder("spice") / "lib")


def obstacle(metric: str, settings: Mapping[str, str], has_images: bool) -> str | None:
    """Return why the metric cannot run here, with the remedy, or None if it can.

    `settings` holds only those that are set, with local files and folders as paths.
    """
    if metric in ("meteor", "spice") and java_version() is None:
        return "it needs Java, and none on the PATH runs. Install a Java runtime."
    if metric == "spice":
        return _spice_obstacle(corenlp_folder(settings))
    if metric == "chair":
        if "synonyms" not in settings and (cause := _synonyms_obstacle()):
            return cause
        uses_detector = "detector_model" in settings and "objects" not in settings
        if not uses_detector:
            return None
    needs_images = metric in _METRICS_THAT_NEED_IMAGES or "images" in METRICS[metric].arguments
    if needs_images and not has_images:
        return "it needs the image files. Say where they are, with data.images or --images."
    for key in METRICS[metric].reads:
        if key.endswith("_model") and (problem := model_obstacle(settings[key])):
            return problem.message(key, settings[key])
    return None


def _synonyms_obstacle() -> str | None:
    """Download CHAIR's published synonyms if need be, and return why that failed, if it did."""
    from capswitch.metrics import objects

    cause = objects.fetch_synonyms()
    if not cause:
        return None
    return (
        f"its list of objects cannot be downloaded ({cause}). Fetch {objects.SYNONYMS_URL} "
        "elsewhere, and give that file as synonyms."
    )


def java_version() -> int | None:
    """Return the major version of the Java on the PATH, or None if none runs."""
    java = shutil.which("java")
    if java is None:
        return None
    result = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    match = re.search(r'version "(?:1\.)?(\d+)', result.stderr + result.stdout)
    return int(match[1]) if match else None


def _spice_obstacle(corenlp: Path) -> str | None:
    """Return what SPICE lacks of Java and of the jars in the folder `corenlp`, if anything."""
    problems = []
    if java_version() not in _SPICE_JAVA_VERSIONS:
        problems.append(f"it needs Java 8 to 13 on the PATH, not {java_version()}.")
    if missing := [jar for jar in CORENLP_JARS if not (corenlp / jar).is_file()]:
        problems.append(
            f"{corenlp} lacks {' and '.join(missing)}. "
            f"Unpack {_CORENLP_URL}, and give its folder as corenlp (in a study, "
            "evaluate.corenlp)."
        )
    return " Also, ".join(problems) or None
