"""What MLflow should show for each model and seed, read from the files alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.errors import CapswitchError
from capswitch.core.files import FORMAT_VERSION, read_document
from capswitch.core.registry import trained_as
from capswitch.core.run_id import RunId
from capswitch.provenance.execution import FAILED
from capswitch.provenance.records import Record, input_digests
from capswitch.provenance.staleness import attempt_at, changes
from capswitch.stages.shared.outputs import read_scores
from capswitch.stages.shared.task import Job
from capswitch.switch.selection import RERANKED
from capswitch.tracking import tags
from capswitch.tracking.identity import Result, as_text, is_grid
from capswitch.tracking.run_texts import (
    LONGEST_TAG,
    cautions_of,
    cell_name,
    model_description,
    sample_captions,
)
from capswitch.training.files import CURVE

Point = tuple[str, int, float]  # metric, step, value
# A run is found again by the digest of these, so other files of the corpus must not count.
_DATA_FILES = ("corpus.json", "images.json", "names.json", "vocabulary.json")


class ExportedMethod(NamedTuple):
    """An export, and the arguments of `Model.caption` that give one winner's captions."""

    export: Record
    method: str | None
    detail: float | None


@dataclass(frozen=True)
class RunView:
    """What one run of MLflow should hold."""

    name: str  # without what tells it from the baseline
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]
    seconds: float | None = None
    exported: ExportedMethod | None = None

    @property
    def result(self) -> Result:
        return Result(self.params, {name: value for name, _, value in self.points})


@dataclass(frozen=True)
class ModelView:
    """The runs of one model and seed: a parent for its training, and a child for each cell."""

    run: str  # such as 'att2in-seed0'
    parent: RunView
    children: list[RunView] = field(default_factory=list)
    grids: dict[str, str] = field(default_factory=dict)  # the keys that list and choose the cells
    report: str | None = None  # its digest, once there is one that shows this model
    origin: tuple[str | None, ...] = ()  # the digests of its corpus and its weights

    @property
    def winners(self) -> list[RunView]:
        """The cells that were chosen on validation. There are none until they are tested."""
        return [cell for cell in self.children if cell.tags.get(tags.SELECTED) == "true"]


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
            yield view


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
    params = _settings(rl)
    # The test scores come last, so their commit has the parameters of all that the parent shows.
    latest = done.get(f"score_test/{rl.name}") or (finished[-1] if finished else None)
    own_tags = _provenance_tags(finished[-1] if finished else None, rl, done, pinned)
    own_tags |= _git_tags(latest) | _plugin_tags(trainings) | _description_tags(rl.name, done)
    name = f"{rl.params['model']} seed {rl.params['seed']}"
    if rl.id not in done:
        status = _status([job for job in trainings if job.id not in done], attempts, live)
        return ModelView(rl.name, RunView(name, status, params, own_tags, points))

    own_tags[tags.WEIGHTS] = done[rl.id].made["weights.safetensors"]
    origin = (done[rl.id].read["results/corpus/corpus.json"], own_tags[tags.WEIGHTS])
    seconds = sum(record.notes["seconds"] for record in finished)
    parent = RunView(name, "FINISHED", params, own_tags, points, seconds)
    if f"score_val/{rl.name}" not in done:
        return ModelView(rl.name, parent, origin=origin)
    children = list(_cell_views(rl.name, done, pinned))
    report = done.get("report")
    is_shown = report and not report.missing() and rl.name in report.job.params["runs"]
    report_digest = report.digest if report and is_shown else None
    return ModelView(rl.name, parent, children, _grids(rl.name, done), report_digest, origin)


def _settings(job: Job) -> dict[str, str]:
    """Return the job's lineage as MLflow stores it.

    The data folder's digest is left out: a stray file changes it, and no result with it.
    """
    return as_text({key: value for key, value in job.lineage.items() if key != "data.content"})


def _spans_cells(key: str, value: str) -> bool:
    return is_grid(key, value) or key.startswith("select.")


def _grids(run: str, done: Mapping[str, Record]) -> dict[str, str]:
    """Return the keys that list the run's cells and choose among them."""
    latest = done.get(f"score_test/{run}") or done[f"score_val/{run}"]
    sections = ("finetune.", "rerank.", "contrastive.", "select.")
    grids = {
        key: value
        for key, value in _settings(latest.job).items()
        if _spans_cells(key, value) and key.startswith(sections)
    }
    for job_id, record in done.items():
        if job_id.startswith(f"compare/{run}-"):
            method = job_id.removeprefix(f"compare/{run}-")
            cells = [settings for _, settings in record.job.params["compare"].get("cells", ())]
            for key in {key for settings in cells for key in settings}:
                values = dict.fromkeys(settings[key] for settings in cells if key in settings)
                grids |= as_text({f"comparisons.{method}.{key}": list(values)})
    return dict(sorted(grids.items()))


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
    values = {
        "fingerprint": job.fingerprint,
        tags.DATA: _data_digest(done["corpus"]),
        "device": notes.get("device"),
        "mlflow.source.name": "capswitch",
        "pinned": pinned,
        "capswitch.version": notes.get("capswitch"),
        "capswitch.format_version": FORMAT_VERSION,
    }
    return as_text(values)


def _git_tags(record: Record | None) -> dict[str, str]:
    """Return the commit at which the job ran, and what differed from it if the record says so."""
    notes = record.notes if record else {}
    values = as_text({tags.COMMIT: notes.get("commit")})
    if (changes := notes.get("uncommitted")) is not None:
        values[tags.DIRTY] = "true" if changes else "false"
        values[tags.UNCOMMITTED] = " ".join(changes)[:LONGEST_TAG] or tags.NONE
    return values


def _plugin_tags(trainings: list[Job]) -> dict[str, str]:
    """Return a tag that changes with the plug-ins that these jobs run, if they run any."""
    versions = [str(version) for job in trainings for version in job.versions.values()]
    files = sorted({version for version in versions if version.startswith("file:")})
    return {tags.PLUGINS: digest_of(files)} if files else {}


def _description_tags(run: str, done: Mapping[str, Record]) -> dict[str, str]:
    """Return a parent's description, with its cautions and the RL model's samples."""
    samples = ""
    if scoring := done.get(f"score_val/{run}"):
        samples = sample_captions(read_scores(scoring.job.folder)["rl"]["samples"], done["corpus"])
    cautions = cautions_of(run, done)
    return {"cautions": str(len(cautions)), tags.DESCRIPTION: model_description(cautions, samples)}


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


def _cell_views(run: str, done: Mapping[str, Record], pinned: bool) -> Iterator[RunView]:
    """Yield a child run for each cell, with test scores for those that were chosen."""
    test_scoring = done.get(f"score_test/{run}")
    test_results = read_scores(test_scoring.job.folder) if test_scoring else {}
    exported_methods = _exported_methods(run, done)
    for name, (record, result, seconds) in _scored_cells(run, done).items():
        system = dict(result["system"])
        settings = system.pop("settings")
        params = _cell_lineage(record.job, is_tuned=bool(settings)) | as_text(system | settings)
        points = _score_points("val", result["scores"])
        if record.job.stage == "distil":
            points += _curve_points("distil", record.job.folder)
        if retraining := done.get(f"retrain/{run}-{trained_as(name)}"):
            points += _curve_points("rl", retraining.job.folder)
            seconds += retraining.notes["seconds"]
        exported = None
        if name in test_results:
            points += _score_points("test", test_results[name]["scores"])
            exported = exported_methods.get(system["method"])
        own_tags = _provenance_tags(record, record.job, done, pinned) | _git_tags(record)
        own_tags[tags.CURRENT] = "true"
        own_tags[tags.DESCRIPTION] = sample_captions(result["samples"], done["corpus"])
        if test_scoring:
            own_tags |= as_text({tags.SELECTED: name in test_results})
        run_name = cell_name(system["method"], settings, RunId.parse(run), record.job.stage)
        yield RunView(run_name, "FINISHED", params, own_tags, points, seconds, exported)


def _cell_lineage(job: Job, *, is_tuned: bool) -> dict[str, str]:
    """Return the keys that a cell depends on: not the rest of the grid, nor for RL the switch's."""
    return {
        key: value
        for key, value in _settings(job).items()
        if not _spans_cells(key, value) and (is_tuned or not key.startswith("finetune."))
    }


def _exported_methods(run: str, done: Mapping[str, Record]) -> dict[str, ExportedMethod]:
    """Return how to caption by each of the run's methods that an export has, by its name."""
    methods = {}
    for job_id, export in done.items():
        if not f"{job_id}-".startswith(f"export/{run}-") or export.missing():
            continue
        objective = export.job.params.get("method")
        methods[objective or "rl"] = ExportedMethod(export, method=None, detail=0.0)
        for method in read_document(export.job.folder / "switch.json", "switch")["methods"]:
            name = f"{objective}+{method}" if objective else method
            methods[name] = ExportedMethod(export, method, detail=None)
    return methods
