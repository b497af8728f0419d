"""METEOR 1.5, from pycocoevalcap's jar. One process serves all systems, as it is slow to start."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from capswitch.core.registry import metric
from capswitch.metrics.availability import scorer_folder
from capswitch.metrics.coco import coco_signature
from capswitch.metrics.columns import Column, Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable

JAVA = ("java", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
# This collector needs under half the memory of the others, which JAVA_TOOL_OPTIONS may have chosen.
_HEAP = ("-Xmx2G", "-Xmn32m", "-XX:-UseG1GC", "-XX:-UseParallelGC", "-XX:+UseSerialGC")


def _line(*fields: str) -> str:
    """Three bars part the fields, so none may hold them."""
    return " ||| ".join(field.replace("|||", " ") for field in fields) + "\n"


def _ask(process: "subprocess.Popen[str]", line: str, answers: int = 1) -> list[float]:
    """The numbers on the last line of the answer."""
    assert process.stdin and process.stdout
    process.stdin.write(line)
    process.stdin.flush()
    last = [process.stdout.readline() for _ in range(answers)][-1]
    if not last:
        raise BrokenPipeError
    return [float(number) for number in last.split()]


def _score(
    process: "subprocess.Popen[str]", evaluation: Evaluation, system: System, signature: str
) -> Column:
    pairs = zip(evaluation.references, evaluation.official(system.captions), strict=True)
    rows = [_ask(process, _line("SCORE", *group, caption)) for group, caption in pairs]
    spelt = (" ".join(map(str, row)) for row in rows)
    (value,) = _ask(process, _line("EVAL", *spelt), answers=len(rows) + 1)
    for row in rows:
        # A caption that matches a reference whole has one chunk, and no penalty for it.
        if row[20] == 1 and row[:2] == row[21:]:
            row[20] = 0
    return replace(Column.of("meteor", rows, signature), value=100 * value)


@metric("meteor", label="METEOR", version=2, slow=True, table="quality")
def meteor(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    signature = coco_signature(evaluation, meteor="1.5")
    options = ("-", "-", "-stdio", "-l", "en", "-norm")
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        process = subprocess.Popen(
            [*JAVA, *_HEAP, "-jar", "meteor-1.5.jar", *options],
            cwd=scorer_folder("meteor"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
            encoding="utf-8",
        )
        try:
            for system in systems:
                yield {"meteor": _score(process, evaluation, system, signature)}
        except (BrokenPipeError, ValueError):
            complaints.seek(0)
            cause = complaints.readline().strip() or "no message"
            raise Unavailable(f"Java stopped ({cause}). It needs 2 GB of memory.") from None
        finally:
            process.kill()
            with suppress(OSError):
                process.communicate()
