"""SPICE, from pycocoevalcap's jar. Unlike its wrapper, this neither downloads nor writes there."""

import json
import os
import platform
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from capswitch.core.registry import metric
from capswitch.metrics.availability import CORENLP_JARS, corenlp_folder, scorer_folder
from capswitch.metrics.coco import coco_signature
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable
from capswitch.metrics.meteor import JAVA


@metric("spice", label="SPICE", version=2, slow=True, reads=("corenlp",), table="quality")
def spice(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    signature = coco_signature(evaluation, spice="1.0", corenlp="3.6.0")
    given = {"corenlp": evaluation.place("corenlp")} if evaluation.settings.get("corenlp") else {}
    jars = [scorer_folder("spice") / "spice-1.0.jar"]
    jars += (corenlp_folder(given) / jar for jar in CORENLP_JARS)
    program = [*JAVA, "-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
    with tempfile.TemporaryDirectory() as name:
        asked, answered, parses = (Path(name, file) for file in ("in.json", "out.json", "parses"))
        parses.mkdir()
        # Its cache of parses is an LMDB, whose native library it has for x86 alone.
        cache = ["-cache", str(parses)] if platform.machine() == "x86_64" else []
        for system in systems:
            pairs = zip(evaluation.official(system.captions), evaluation.references, strict=True)
            items = [{"image_id": n, "test": c, "refs": r} for n, (c, r) in enumerate(pairs)]
            asked.write_text(json.dumps(items))
            command = [*program, str(asked), *cache, "-out", str(answered), "-silent"]
            done = subprocess.run(command, capture_output=True, errors="replace", check=False)
            if done.returncode:
                raise Unavailable(_cause(done.returncode, done.stderr))
            results = sorted(json.loads(answered.read_text()), key=lambda item: item["image_id"])
            scores = [item["scores"]["All"]["f"] or 0.0 for item in results]
            yield {"spice": Column.mean(scores, signature)}


def _cause(status: int, printed: str) -> str:
    if status == -signal.SIGKILL or "OutOfMemoryError" in printed or "not reserve" in printed:
        return "Java ran out of memory. It needs 8 GB."
    lines = [line for line in printed.splitlines() if line.strip() and not line.startswith("\t")]
    return f"Java stopped with status {status}: {''.join(lines[-1:])}"
