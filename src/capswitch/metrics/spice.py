"""SPICE, from pycocoevalcap's jar. Unlike its wrapper, this neither downloads nor writes there."""

import json
import os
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


@metric("spice", label="SPICE", version=1, slow=True, reads=("corenlp",), table="quality")
def spice(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    signature = coco_signature(evaluation, spice="1.0", corenlp="3.6.0")
    given = {"corenlp": evaluation.place("corenlp")} if evaluation.settings.get("corenlp") else {}
    jars = [scorer_folder("spice") / "spice-1.0.jar"]
    jars += (corenlp_folder(given) / jar for jar in CORENLP_JARS)
    program = [*JAVA, "-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
    with tempfile.TemporaryDirectory() as name:
        asked, answered, parses = (Path(name, file) for file in ("in.json", "out.json", "parses"))
        parses.mkdir()
        for system in systems:
            pairs = zip(evaluation.official(system.captions), evaluation.references, strict=True)
            items = [{"image_id": n, "test": c, "refs": r} for n, (c, r) in enumerate(pairs)]
            asked.write_text(json.dumps(items))
            command = [
                *program,
                str(asked),
                "-cache",
                str(parses),
                "-out",
                str(answered),
                "-silent",
            ]
            done = subprocess.run(command, capture_output=True, errors="replace", check=False)
            if done.returncode:
                lines = [line for line in done.stderr.splitlines() if not line.startswith("\t")]
                raise Unavailable(f"Java stopped ({''.join(lines[-1:])}). It needs 8 GB of memory.")
            results = sorted(json.loads(answered.read_text()), key=lambda item: item["image_id"])
            scores = [item["scores"]["All"]["f"] or 0.0 for item in results]
            yield {"spice": Column.mean(scores, signature)}
