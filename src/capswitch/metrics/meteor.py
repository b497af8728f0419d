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
_HEAP_OPTIONS = ("-Xmx2G", "-Xmn32m", "-XX:-UseG1GC", "-XX:-UseParallelGC", "-XX:+UseSerialGC")


def _request_line(*fields: str) -> str:
    """Return a line of the jar's protocol. Three bars part the fields, so none may hold them."""
    return " ||| ".join(field.replace("|||", " ") for field in fields) + "\n"


def _query(process: "subprocess.Popen[str]", line: str, reply_lines: int = 1) -> list[float]:
    """Send a line to the jar, and return the numbers on the last line of its reply."""
    assert process.stdin and process.stdout
    process.stdin.write(line)
    process.stdin.flush()
    reply = [process.stdout.readline() for _ in range(reply_lines)]
    if not reply[-1]:
        raise BrokenPipeError
    return [float(number) for number in reply[-1].split()]


def _score(
    process: "subprocess.Popen[str]", evaluation: Evaluation, system: System, signature: str
) -> Column:
    """Return one system's column: the jar's corpus score, and its counts for each caption."""
    pairs = zip(evaluation.references, evaluation.tokenize_official(system.captions), strict=True)
    rows = [_query(process, _request_line("SCORE", *group, caption)) for group, caption in pairs]
    row_texts = [" ".join(map(str, row)) for row in rows]
    (value,) = _query(process, _request_line("EVAL", *row_texts), reply_lines=len(rows) + 1)
    for row in rows:
        lengths, chunks, matched_words = row[:2], row[20], row[21:]
        # A caption that matches all of a reference has one chunk, and no penalty for it.
        if chunks == 1 and lengths == matched_words:
            row[20] = 0
    return replace(Column.of("meteor", rows, signature), value=100 * value)


@metric("meteor", label="METEOR", version=2, slow=True, table="quality")
def meteor(evaluation: Evaluation, systems: Sequence[System]) -> Iterator[Columns]:
    """Yield METEOR, or raise `Unavailable` if Java stops."""
    signature = coco_signature(evaluation, meteor="1.5")
    options = ("-", "-", "-stdio", "-l", "en", "-norm")
    with tempfile.TemporaryFile("w+", errors="replace") as stderr:
        process = subprocess.Popen(
            [*JAVA, *_HEAP_OPTIONS, "-jar", "meteor-1.5.jar", *options],
            cwd=scorer_folder("meteor"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
        )
        try:
            for system in systems:
                yield {"meteor": _score(process, evaluation, system, signature)}
        except (BrokenPipeError, ValueError):
            stderr.seek(0)
            cause = stderr.readline().strip() or "no message"
            raise Unavailable(f"Java stopped ({cause}). It needs 2 GB of memory.") from None
        finally:
            process.kill()
            with suppress(OSError):
                process.communicate()
