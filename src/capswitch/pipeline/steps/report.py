"""Stage `report`: gather what the page shows."""

from collections import Counter

import pandas as pd

from capswitch.data.corpus import Corpus
from capswitch.files import read_document
from capswitch.pipeline.job import RESULTS, Job, Task
from capswitch.pipeline.records import Record
from capswitch.pipeline.results import SCORES, read_scores
from capswitch.pipeline.steps.costs import training_seconds
from capswitch.pipeline.steps.pictures import pictures
from capswitch.pipeline.steps.said import read_said
from capswitch.pipeline.steps.tested import tested_rows, validation_points
from capswitch.report.material import Material, Work
from capswitch.report.page import write_report

_OF_ONE_JOB = ("model", "seed", "shown", "method", "compare", "retrain")


def report(task: Task) -> None:
    runs, summary, lineage = task.params["runs"], task.input("summary"), task.job.lineage
    corpus = Corpus.load(task.input("corpus") / "corpus.json")
    test = corpus.split("test")
    ids = [example.id for example in test]
    said, chosen, compared = {}, {}, set()
    unavailable: dict[str, str] = {}
    for run in runs:
        folder = task.input(f"decode_test/{run}")
        chosen[run] = read_document(folder / "selection.json", "selection")["chosen"]
        said[run] = {method: read_said(folder, name, ids) for method, name in chosen[run].items()}
    for role in (role for role in task.job.needs if role.startswith("compare/")):
        compared |= {each["system"]["method"] for each in read_scores(task.input(role)).values()}
    for run in (*runs, "human"):
        scores = read_document(task.input(f"score_test/{run}") / SCORES, "scores")
        unavailable |= scores["unavailable"]
    records: dict[str, Record] = {}
    _collect(task.job, records)
    material = Material(
        summary=pd.read_csv(summary / "summary.csv"),
        estimates=pd.read_csv(summary / "estimates.csv"),
        curves={name: pd.read_csv(summary / f"{name}_validation.csv") for name in ("ce", "rl")},
        dial=pd.read_csv(summary / "dial.csv"),
        rows=list(tested_rows(task)),
        points=list(validation_points(task)),
        claims=pd.read_csv(summary / "claims.csv"),
        correlations=pd.read_csv(summary / "correlations.csv"),
        compared=compared,
        costs=training_seconds(records, chosen),
        test=test,
        sizes=Counter(example.split for example in corpus.examples),
        pictures=pictures(task.input("corpus") / "images.json", task.context, ids),
        captions={r: {n: s.captions for n, s in said[r].items() if s.captions} for r in runs},
        sets={run: {n: s.sets for n, s in said[run].items() if s.sets} for run in runs},
        word_counts={
            run: read_document(task.input(f"diagnosis/{run}") / "word_counts.json", "word counts")
            for run in runs
        },
        unavailable=unavailable,
        warnings=read_document(summary / "warnings.json", "warnings")["warnings"],
        work=[Work(r.job.stage, n, r.job.fingerprint, r.notes) for n, r in records.items()],
        params={
            key: value for key, value in lineage.items() if key.partition(".")[0] not in _OF_ONE_JOB
        },
    )
    write_report(material, task.out)


def _collect(job: Job, records: dict[str, Record]) -> None:
    """The records of all that the job rests on, each after its own inputs."""
    for need in job.needs.values():
        if need.job not in records and (record := Record.find(RESULTS / need.job)):
            _collect(record.job, records)
            records[need.job] = record
