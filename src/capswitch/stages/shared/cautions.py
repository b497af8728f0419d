"""The one list of what a reader must know before trusting a study's results.

The summary stores it, and the closing table, the report and MLflow show what was stored. An export
rests on one run, so its model card takes the parts that concern that run.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from capswitch.core.files import read_document, write_document
from capswitch.data.corpus import Corpus
from capswitch.data.lengths import length_cautions
from capswitch.data.training_pictures import TRAINING_PICTURES
from capswitch.models.foreign.import_caution import import_caution
from capswitch.stages.shared.outputs import SCORES, read_scores, read_selection
from capswitch.stages.shared.task import Task
from capswitch.training.files import CURVE

if TYPE_CHECKING:
    from capswitch.report.estimates import Row

_FILE = "warnings.json"
_FEW_TEST_IMAGES = 200  # our rule of thumb; Flickr8k has 1,000


class Caution(NamedTuple):
    text: str
    run: str | None = None  # such as 'att2in-seed0'; None if it concerns the whole study


def write_cautions(summary_folder: Path, cautions: Sequence[Caution]) -> None:
    texts = [caution.text for caution in cautions]
    runs = {caution.text: caution.run for caution in cautions if caution.run}
    write_document(summary_folder / _FILE, "warnings", {"warnings": texts, "runs": runs})


def read_cautions(summary_folder: Path) -> list[Caution]:
    document = read_document(summary_folder / _FILE, "warnings")
    runs = document.get("runs", {})
    return [Caution(text, runs.get(text)) for text in document["warnings"]]


def read_findings(corpus_folder: Path) -> list[str]:
    """Return what `capswitch check` says of the data. A pinned corpus may have stored nothing."""
    path = corpus_folder / "findings.json"
    if not path.exists():
        return []
    return [" ".join(text.split()) for text in read_document(path, "findings")["findings"]]


def data_cautions(corpus_folder: Path, corpus: Corpus, lineage: Mapping[str, Any]) -> Iterator[str]:
    """Yield the cautions about the data, which concern every model and every score."""
    yield from read_findings(corpus_folder)
    yield from length_cautions(corpus, lineage)
    if "data.scenes.train" in lineage:
        yield (
            "The pictures and captions are generated, and were built so that RL collapses and the "
            "switch helps. They are no evidence for the method, and the model is of no use on "
            "photographs."
        )


def base_cautions(task: Task) -> Iterator[str]:
    """Yield what is in doubt about the models that the job rests on, if they came trained."""
    jobs = [task.job, *(earlier.job for earlier in task.history.values())]
    for base in dict.fromkeys(job.lineage["base"] for job in jobs if "base" in job.lineage):
        yield from _doubts_about(Path(task.context.place(base)))


def _doubts_about(folder: Path) -> Iterator[str]:
    if caution := import_caution(folder):
        yield caution.replace(f" in {folder} ", " in base ")  # a card must not show users' paths
    is_export = (folder / "record.json").is_file()
    if is_export and not (folder / TRAINING_PICTURES).is_file():
        yield (
            "base does not list its training pictures, so the test split may hold some. Run its "
            "study again with this capswitch, which trains nothing, and give the new export."
        )


def training_cautions(model_folders: Iterable[Path], selection_folder: Path) -> Iterator[str]:
    """Yield the warnings that were given as these models trained, and as cells were chosen."""
    for folder in model_folders:
        yield from read_document(folder / CURVE, "curve")["warnings"]
    yield from read_selection(selection_folder)["warnings"]


def empty_model_cautions(decode_val_folder: Path) -> Iterator[str]:
    """Yield a caution if the RL model says less than one word for a validation image."""
    results = json.loads((decode_val_folder / "rl.json").read_bytes())
    words = sum(len(result["caption"].split()) for result in results)
    if words < len(results):
        run = decode_val_folder.name
        yield f"{run} has learnt nothing: its captions are empty. Raise ce.epochs, or add data."


def score_cautions(task: Task, corpus: Corpus, pinned: Sequence[str]) -> Iterator[str]:
    """Yield the cautions about the test scores that the task reads."""
    lineage = task.job.lineage
    if (test_images := len(corpus.split("test"))) < _FEW_TEST_IMAGES:
        yield f"With {test_images:,} test images the intervals are rough, and R@K is easy."
    if "base" in lineage:
        row = "CE" if "rl.lr" in lineage else "RL"
        yield f"The row {row} is the model as it came, however that was trained."
    if "prompt" in lineage:
        yield (
            "Part of any gain over the model as it came is only the references' style. sFT learns "
            "that too, so it is the control. Read Length beside R@1."
        )
    if pinned:
        yield f"Pinned, so perhaps trained by other code: {', '.join(pinned)}."
    columns: set[str] = set()
    for folder in task.folders("test_scores").values():
        for system in read_scores(folder).values():
            columns.update(system["scores"])
    if "set_cider" in columns and "human_distance" not in columns:
        yield "There is no human curve, so sets were chosen by their accuracy times diversity."


def missing_metric_cautions(task: Task) -> Iterator[str]:
    """Yield why each metric stayed empty. A reason may name a user's path, so no card has these."""
    unavailable: dict[str, str] = {}
    for folder in task.folders("test_scores").values():
        unavailable |= read_document(folder / SCORES, "scores")["unavailable"]
    for metric, reason in unavailable.items():
        yield f"Not computed: {metric}, as {reason}"


def length_penalty_cautions(run: str, rows: Sequence[Row]) -> Iterator[str]:
    """Yield one caution for all those rows of the run whose CIDEr is decided by their length."""
    for score in ("cider", "set_cider"):
        causes = {row.method: row.cautions[score] for row in rows if score in row.cautions}
        if not causes:
            continue
        first, *others = causes
        text = f"{run}, {first}: {causes[first]}"
        if others:
            text += f" Length also decides that of {', '.join(others)}."
        yield text
