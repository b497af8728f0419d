"""What MLflow should show for each model and seed, read from the files alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.config.loading import values_when_absent
from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.errors import CapswitchError
from capswitch.core.files import FORMAT_VERSION, read_document
from capswitch.core.registry import trained_as
from capswitch.provenance.execution import FAILED
from capswitch.provenance.records import Record, input_digests
from capswitch.provenance.staleness import attempt_at, changes
from capswitch.stages.shared.outputs import read_scores
from capswitch.stages.shared.task import Job
from capswitch.switch.selection import RERANKED
from capswitch.tracking.run_texts import cautions_of, cell_name, model_description, sample_captions
from capswitch.training.files import CURVE

UNFINISHED = "unfinished-"  # starts the key of a model that is still being trained
WEIGHTS = "weights_digest"  # a tag
EXPERIMENT = "dvc_experiment"  # a tag
Point = tuple[str, int, float]  # metric, step, value
# The starts of the keys that span a grid or choose from it. No single cell depends on them.
_GRID_KEYS = (
    "finetune.methods",
    "finetune.lr",
    "finetune.beta_prime",
    "finetune.tau",
    "finetune.gamma",
    "finetune.alpha",
    "compare.",
    "retrain.",
    "dial.",
    "select.",
    "rerank.detail",
    "rerank.length_weight",
    "rerank.listener_weight",
)
_DESCRIPTION = "mlflow.note.content"
# A run is found again by the digest of these, so other files of the corpus must not count.
_DATA_FILES = ("corpus.json", "images.json", "names.json", "vocabulary.json")


@dataclass(frozen=True)
class RunView:
    """What one run of MLflow should hold."""

    key: str  # the same work has the same key, so a rerun finds its run again
    name: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]
    seconds: float | None = None
    origin: tuple[str | None, ...] = ()  # what a model's key is made of, besides its parameters


@dataclass(frozen=True)
class ModelView:
    """The runs of one model and seed: a parent for its training, and a child for each cell."""

    parent: RunView
    children: list[RunView] | None = None  # None until there are scores
    report: str | None = None  # its digest, once there is one that shows this model
    run: str = ""  # such as 'att2in-seed0'
    settings: str = ""  # a digest of all that is asked for it, up to its test scores

    def for_experiment(self, experiment: str) -> "ModelView":
        """Return the view with other keys and names, so that a DVC experiment gets its own runs."""

        def renamed(view: RunView) -> RunView:
            tags = view.tags | {EXPERIMENT: experiment}
            return replace(view, name=f"{experiment}: {view.name}", tags=tags)

        parent = replace(renamed(self.parent), key=f"{self.parent.key}-{digest_of(experiment)}")
        children = None if self.children is None else list(map(renamed, self.children))
        return replace(self, parent=parent, children=children)


class _ScoredCell(NamedTuple):
    record: Record  # of the job that scored it
    result: dict[str, Any]  # its entry in that job's scores
    seconds: float  # its share of the time


def model_views(
    jobs: Mapping[str, Job], records: Mapping[str, Record], *, live: bool
) -> Iterator[ModelView]:
    """Yield a view of each model among the jobs whose training has begun.

    Unless the workflow is `live`, nothing counts as running.
    """
    pinned_runs = jobs["summary"].params.get("pinned", []) if "summary" in jobs else []
    attempts = {job.id: attempt_at(job, input_digests(job, records.get)) for job in jobs.values()}
    done = {job_id: records[job_id] for job_id in jobs if job_id in records}
    for job_id in list(done):
        # After --forcerun, a finished model is being trained again.
        if live and attempts[job_id] and locks.is_held(jobs[job_id].lock):
            del done[job_id]
    done = _without_stale(done, jobs)
    if "corpus" not in done:  # without its digest, a stopped training would not find its run again
        return
    for rl in jobs.values():
        if rl.stage != "rl" or not (trainings := _training_jobs(rl, jobs)):
            continue
        if view := _model_view(trainings, done, attempts, live, pinned=rl.name in pinned_runs):
            last_job = jobs.get(f"score_test/{rl.name}", rl)
            yield replace(view, run=rl.name, settings=_digest_of_settings(last_job))


def _without_stale(records: dict[str, Record], jobs: Mapping[str, Job]) -> dict[str, Record]:
    """Return the records that match their jobs, and that rest only on such records."""
    while True:
        current = {
            job_id: record
            for job_id, record in records.items()
            if not changes(record, jobs[job_id], input_digests(jobs[job_id], records.get))
        }
        if len(current) == len(records):
            return current
        records = current


def _training_jobs(rl: Job, jobs: Mapping[str, Job]) -> list[Job]:
    """Return the model's CE job if it has one, and its RL job; none if they do not fit together."""
    trainings = []
    for job_id in (*rl.needs, rl.id):
        if job_id.startswith(("ce/", "rl/")):
            job = jobs.get(job_id)
            if job is None or not job.lineage.items() <= rl.lineage.items():
                return []
            trainings.append(job)
    return trainings


def _digest_of_settings(job: Job) -> str:
    """Return a digest of the job's settings without defaults, which a new key leaves as it is."""
    defaults = _first_defaults()
    settings = _settings(job)
    return digest_of({key: value for key, value in settings.items() if value != defaults.get(key)})


@cache
def _first_defaults() -> dict[str, Any]:
    """Return each key's first default, so that a better one changes no stored digest."""
    return values_when_absent()


def _model_view(
    trainings: list[Job],
    done: Mapping[str, Record],
    attempts: Mapping[str, Path | None],
    live: bool,
    pinned: bool,
) -> ModelView | None:
    """Return the view of one model, or None if its training has logged nothing yet.

    `done` has the records of the current jobs, and `attempts` each job's unfinished folder.
    """
    rl = trainings[-1]
    points: list[Point] = []
    for job in trainings:
        points += _curve_points(job.stage, job.folder if job.id in done else attempts[job.id])
    if not points and rl.id not in done:
        return None
    finished = [done[job.id] for job in trainings if job.id in done]
    points += [(f"seconds/{record.job.stage}", 0, record.notes["seconds"]) for record in finished]
    params = _as_text(_settings(rl))
    tags = _provenance_tags(finished[-1] if finished else None, rl, done, pinned)
    scoring = done.get(f"score_val/{rl.name}")
    samples = ""
    if scoring:
        samples = sample_captions(read_scores(scoring.job.folder)["rl"]["samples"], done["corpus"])
    cautions = cautions_of(rl.name, done)
    tags["cautions"] = str(len(cautions))
    tags[_DESCRIPTION] = model_description(cautions, samples)
    name = f"{rl.params['model']} seed {rl.params['seed']}"
    if rl.id not in done:
        status = _status([job for job in trainings if job.id not in done], attempts, live)
        return ModelView(RunView(UNFINISHED + rl.fingerprint, name, status, params, tags, points))

    tags[WEIGHTS] = done[rl.id].made["weights.safetensors"]
    origin = (done[rl.id].read["results/corpus/corpus.json"], tags[WEIGHTS])
    seconds = sum(record.notes["seconds"] for record in finished)
    key = digest_of([params, *origin])
    parent = RunView(key, name, "FINISHED", params, tags, points, seconds, origin)
    children = list(_cell_views(parent, rl.name, done, pinned)) if scoring else None
    report = done.get("report")
    if report and rl.name in report.job.params["runs"]:
        return ModelView(parent, children, report.digest)
    return ModelView(parent, children)


def _settings(job: Job, left_out: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the job's lineage, without the keys that start with one of `left_out`.

    The data folder's digest is always left out: a stray file changes it, and no result with it.
    """
    prefixes = ("data.content", *left_out)
    return {key: value for key, value in job.lineage.items() if not key.startswith(prefixes)}


def _curve_points(prefix: str, folder: Path | None) -> Iterator[Point]:
    """Yield the points of the training curves in a job's folder, as metrics such as 'rl/reward'."""
    try:
        rows = read_document(folder / CURVE, "curve")["points"] if folder else []
    except CapswitchError:  # the job has just moved its folder
        return
    for row in rows:
        step = row.pop("step")
        for name, value in row.items():
            yield f"{prefix}/{name}", step, float(value)


def _score_points(split: str, scores: Mapping[str, float]) -> list[Point]:
    return [(f"{split}/{name}", 0, float(value)) for name, value in scores.items()]


def _status(unfinished: list[Job], attempts: Mapping[str, Path | None], live: bool) -> str:
    """Return MLflow's status for a model whose training still lacks these jobs."""
    if live and any(locks.is_held(job.lock) for job in unfinished):
        return "RUNNING"
    folder = attempts[unfinished[0].id]
    if folder is None:
        return "SCHEDULED"
    return "FAILED" if (folder / FAILED).exists() else "KILLED"


def _provenance_tags(
    record: Record | None, job: Job, done: Mapping[str, Record], pinned: bool
) -> dict[str, str]:
    notes = record.notes if record else {}
    tags = {
        "fingerprint": job.fingerprint,
        "data_digest": _data_digest(done["corpus"]) if "corpus" in done else None,
        "device": notes.get("device"),
        "mlflow.source.git.commit": notes.get("commit"),
        "mlflow.source.name": "capswitch",
        "pinned": pinned,
        "capswitch.version": notes.get("capswitch"),
        "capswitch.format_version": FORMAT_VERSION,
    }
    return _as_text(tags)


def _data_digest(corpus: Record) -> str:
    return digest_of({name: corpus.made[name] for name in _DATA_FILES if name in corpus.made})


def _scored_cells(run: str, done: Mapping[str, Record]) -> dict[str, _ScoredCell]:
    """Return every cell of the run that has validation scores, by its name."""
    cells = {}

    def add(record: Record, results: Mapping[str, Any], seconds: float) -> None:
        for name, result in results.items():
            cells[name] = _ScoredCell(record, result, seconds / len(results))

    scoring = done[f"score_val/{run}"]
    grid_jobs = [done[f"finetune/{run}"], done[f"decode_val/{run}"], scoring]
    grid_seconds = sum(record.notes["seconds"] for record in grid_jobs)
    add(scoring, read_scores(scoring.job.folder), grid_seconds)
    if dial := done.get(f"dial/{run}"):
        add(dial, read_scores(dial.job.folder, RERANKED), dial.notes["seconds"])
    for job_id, record in done.items():
        if job_id == f"distil/{run}" or job_id.startswith(f"compare/{run}-"):
            add(record, read_scores(record.job.folder), record.notes["seconds"])
    return cells


def _cell_views(
    parent: RunView, run: str, done: Mapping[str, Record], pinned: bool
) -> Iterator[RunView]:
    """Yield a child run for each cell, with test scores for those that were chosen."""
    test_scoring = done.get(f"score_test/{run}")
    test_results = read_scores(test_scoring.job.folder) if test_scoring else {}
    for name, (record, result, seconds) in _scored_cells(run, done).items():
        system = dict(result["system"])
        settings = system.pop("settings")
        # The rest of the grid does not touch this cell, nor does fine-tuning touch CE and RL.
        unrelated = _GRID_KEYS if settings else ("finetune.",)
        lineage = _settings(record.job, ("evaluate.metrics", *unrelated))
        params = _as_text(lineage | system | settings)
        points = _score_points("val", result["scores"])
        key = digest_of([parent.key, params, points])  # before any other point is added
        if record.job.stage == "distil":
            points += _curve_points("distil", record.job.folder)
        if retraining := done.get(f"retrain/{run}-{trained_as(name)}"):
            points += _curve_points("rl", retraining.job.folder)
            seconds += retraining.notes["seconds"]
        if name in test_results:
            points += _score_points("test", test_results[name]["scores"])
        tags = _provenance_tags(record, record.job, done, pinned)
        tags["current"] = "true"
        tags[_DESCRIPTION] = sample_captions(result["samples"], done["corpus"])
        if test_scoring:
            tags |= _as_text({"selected": name in test_results})
        run_name = cell_name(system["method"], settings, params["model"], record.job.stage)
        yield RunView(key, run_name, "FINISHED", params, tags, points, seconds)


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the values as MLflow stores them, without those that are None."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)[:500]
        for key, value in values.items()
        if value is not None
    }
