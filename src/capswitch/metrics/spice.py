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
    """Yield SPICE's F-score, or raise `Unavailable` if Java stops."""
    signature = coco_signature(evaluation, spice="1.0", corenlp="3.6.0")
    program = _java_command(evaluation)
    with tempfile.TemporaryDirectory() as folder:
        input_file, output_file = Path(folder, "in.json"), Path(folder, "out.json")
        parse_cache = Path(folder, "parses")
        parse_cache.mkdir()
        # Its cache of parses is an LMDB, whose native library it has for x86 alone.
        cache_option = ["-cache", str(parse_cache)] if platform.machine() == "x86_64" else []
        command = [*program, str(input_file), *cache_option, "-out", str(output_file), "-silent"]
        for system in systems:
            pairs = zip(
                evaluation.tokenize_official(system.captions), evaluation.references, strict=True
            )
            items = [
                {"image_id": image, "test": caption, "refs": references}
                for image, (caption, references) in enumerate(pairs)
            ]
            input_file.write_text(json.dumps(items))
            process = subprocess.run(command, capture_output=True, errors="replace", check=False)
            if process.returncode:
                raise Unavailable(_failure_message(process.returncode, process.stderr))
            results = sorted(json.loads(output_file.read_text()), key=lambda item: item["image_id"])
            scores = [item["scores"]["All"]["f"] or 0.0 for item in results]
            yield {"spice": Column.mean(scores, signature)}


def _java_command(evaluation: Evaluation) -> list[str]:
    """Return the command that starts SPICE, without its arguments."""
    settings = {}
    if evaluation.settings.get("corenlp"):
        settings["corenlp"] = evaluation.place("corenlp")
    jars = [scorer_folder("spice") / "spice-1.0.jar"]
    jars += [corenlp_folder(settings) / jar for jar in CORENLP_JARS]
    class_path = os.pathsep.join(map(str, jars))
    return [*JAVA, "-Xmx8G", "-cp", class_path, "edu.anu.spice.SpiceScorer"]


def _failure_message(status: int, stderr: str) -> str:
    """Return why Java stopped: lack of memory, or its last line that is no stack frame."""
    if status == -signal.SIGKILL or "OutOfMemoryError" in stderr or "not reserve" in stderr:
        return "Java ran out of memory. It needs 8 GB."
    lines = [line for line in stderr.splitlines() if line.strip() and not line.startswith("\t")]
    last_line = lines[-1] if lines else ""
    return f"Java stopped with status {status}: {last_line}"
