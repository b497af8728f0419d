"""What MLflow should show for each model and seed, read from the files alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from capswitch.config.loading import values_when_absent
from capswitch.core import locks
from capswitch.core.digests import digest_of
from capswitch.core.errors import CapswitchError
from capswitch.core.files import FORMAT_VERSION, read_document
from capswitch.core.registry import trained_as
from capswitch.provenance.execution import FAILED
from capswitch.provenance.records import Record, input_digests
from capswitch.provenance.staleness import attempt_at, changes
from capswitch.stages.shared.cautions import read_cautions, read_findings
from capswitch.stages.shared.outputs import read_scores
from capswitch.stages.shared.task import Job
from capswitch.switch.selection import RERANKED
from capswitch.training.files import CURVE

UNFINISHED = "unfinished-"  # starts the key of a model that is still being trained
WEIGHTS = "weights_digest"
EXPERIMENT = "dvc_experiment"
Point = tuple[str, int, float]  # metric, step, value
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
_LONGEST_TAG = 5000  # in characters; every store takes that many
# A run is found again by the digest of these, so other files of the corpus must not count.
_DATA_FILES = ("corpus.json", "images.json", "names.json", "vocabulary.json")
_SYMBOLS = {"beta_prime": "β′", "detail": "d", "length_weight": "a", "listener_weight": "w"}


@dataclass(frozen=True)
class RunView:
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
    parent: RunView
    children: list[RunView] | None = None  # None until there are scores
    report: str | None = None  # its digest, once there is one that shows this model
    run: str = ""  # such as 'att2in-seed0'
    settings: str = ""  # a digest of all that is asked for it, up to its test scores

    def under(self, experiment: str) -> "ModelView":
        """As runs of their own for one of DVC's experiments."""

        def named(view: RunView) -> RunView:
            tags = view.tags | {EXPERIMENT: experiment}
            return replace(view, name=f"{experiment}: {view.name}", tags=tags)

        parent = replace(named(self.parent), key=f"{self.parent.key}-{digest_of(experiment)}")
        children = None if self.children is None else list(map(named, self.children))
        return replace(self, parent=parent, children=children)


def model_views(
    jobs: Mapping[str, Job], records: Mapping[str, Record], *, live: bool
) -> Iterator[ModelView]:
    """`jobs` are those wanted. Unless the workflow is `live`, nothing counts as running."""
    pinned = jobs["summary"].params.get("pinned", []) if "summary" in jobs else []
    attempts = {
        name: attempt_at(job, input_digests(job, records.get)) for name, job in jobs.items()
    }
    done = {name: records[name] for name in jobs if name in records}
    if live:  # after --forcerun, a finished model is being trained again
        done = {n: done[n] for n in done if not (attempts[n] and locks.is_held(jobs[n].lock))}
    # Results are left out if what they were made from has been replaced.
    while stale := [n for n in done if changes(done[n], jobs[n], input_digests(jobs[n], done.get))]:
        done = {name: record for name, record in done.items() if name not in stale}
    for rl in (job for job in jobs.values() if job.stage == "rl"):
        trainings = [jobs.get(name) for name in (*rl.needs, rl.id) if name[:3] in ("ce/", "rl/")]
        own = [job for job in trainings if job and job.lineage.items() <= rl.lineage.items()]
        if own == trainings and (view := _model_view(own, done, attempts, live, rl.name in pinned)):
            asked = jobs.get(f"score_test/{rl.name}", rl)
            yield replace(view, run=rl.name, settings=_digest_of_settings(asked))


def _digest_of_settings(job: Job) -> str:
    """Without defaults, so that an upgrade which adds a key leaves it as it is."""
    defaults, settings = _defaults(), _settings(job, ())
    return digest_of({key: settings[key] for key in settings if settings[key] != defaults.get(key)})


@cache
def _defaults() -> dict[str, Any]:
    """Return those of the first release, so that a better default changes no stored digest."""
    return values_when_absent()


@lru_cache(maxsize=1)
def _file_names(folder: Path, _digest: str) -> dict[str, str]:
    return dict(read_document(folder / "names.json", "names")["files"])


def _model_view(
    trainings: list[Job],
    done: Mapping[str, Record],
    attempts: Mapping[str, Path | None],
    live: bool,
    pinned: bool,
) -> ModelView | None:
    rl = trainings[-1]
    folders = {job.stage: job.folder if job.id in done else attempts[job.id] for job in trainings}
    points = [point for stage in folders for point in _curve(stage, folders[stage])]
    if not points and rl.id not in done:
        return None
    finished = [done[job.id] for job in trainings if job.id in done]
    params = _as_text(_settings(rl, ()))
    tags = _provenance(finished[-1] if finished else None, rl, done, pinned)
    points += [(f"seconds/{each.job.stage}", 0, each.notes["seconds"]) for each in finished]
    scored = done.get(f"score_val/{rl.name}")
    samples = _samples(read_scores(scored.job.folder)["rl"]["samples"], done) if scored else ""
    cautions = _cautions(rl.name, done)
    tags["cautions"] = str(len(cautions))
    tags[_DESCRIPTION] = _description(cautions, samples)
    name = f"{rl.params['model']} seed {rl.params['seed']}"
    if rl.id not in done:
        status = _status([job for job in trainings if job.id not in done], attempts, live)
        return ModelView(RunView(UNFINISHED + rl.fingerprint, name, status, params, tags, points))
    tags[WEIGHTS] = weights = done[rl.id].made["weights.safetensors"]
    origin = (done[rl.id].read["results/corpus/corpus.json"], weights)
    seconds = sum(each.notes["seconds"] for each in finished)
    parent = RunView(
        digest_of([params, *origin]), name, "FINISHED", params, tags, points, seconds, origin
    )
    children = list(_children(parent, rl.name, done, pinned)) if scored else None
    report = done.get("report")
    shown = report and rl.name in report.job.params["runs"]
    return ModelView(parent, children, report.digest if report and shown else None)


def _settings(job: Job, foreign: tuple[str, ...]) -> dict[str, Any]:
    """The data folder's digest is left out: a stray file changes it, and no result with it."""
    left_out = ("data.content", *foreign)
    return {key: value for key, value in job.lineage.items() if not key.startswith(left_out)}


def _curve(stage: str, folder: Path | None) -> Iterator[Point]:
    try:
        points = read_document(folder / CURVE, "curve")["points"] if folder else []
    except CapswitchError:  # the job has just moved its folder
        return
    for point in points:
        step = point.pop("step")
        yield from ((f"{stage}/{name}", step, float(value)) for name, value in point.items())


def _status(unfinished: list[Job], attempts: Mapping[str, Path | None], live: bool) -> str:
    if live and any(locks.is_held(job.lock) for job in unfinished):
        return "RUNNING"
    folder = attempts[unfinished[0].id]
    if folder is None:
        return "SCHEDULED"
    return "FAILED" if (folder / FAILED).exists() else "KILLED"


def _provenance(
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


def _children(
    parent: RunView, run: str, done: Mapping[str, Record], pinned: bool
) -> Iterator[RunView]:
    val, test = done[f"score_val/{run}"], done.get(f"score_test/{run}")
    tested = read_scores(test.job.folder) if test else {}
    scored = {name: (val, each) for name, each in read_scores(val.job.folder).items()}
    jobs = [done[f"finetune/{run}"], done[f"decode_val/{run}"], val]
    shares = {val.job.id: sum(each.notes["seconds"] for each in jobs) / len(scored)}
    if (dial := done.get(f"dial/{run}")) and (cells := read_scores(dial.job.folder, RERANKED)):
        scored |= {name: (dial, each) for name, each in cells.items()}
        shares[dial.job.id] = dial.notes["seconds"] / len(cells)
    own_jobs = (f"distil/{run}-", f"compare/{run}-")
    for record in (done[job] for job in done if f"{job}-".startswith(own_jobs)):
        cells = read_scores(record.job.folder)
        scored |= {name: (record, each) for name, each in cells.items()}
        shares[record.job.id] = record.notes["seconds"] / len(cells)
    for name, (record, each) in scored.items():
        system, settings = each["system"], each["system"]["settings"]
        # The rest of the grid does not touch this cell, nor does fine-tuning touch CE and RL.
        foreign = ("evaluate.metrics", *(_GRID_KEYS if settings else ("finetune.",)))
        own = {key: value for key, value in system.items() if key != "settings"}
        params = _as_text(_settings(record.job, foreign) | own | settings)
        points = [(f"val/{key}", 0, float(value)) for key, value in each["scores"].items()]
        key = digest_of([parent.key, params, points])
        seconds = shares[record.job.id]
        if record.job.stage == "distil":
            points += _curve("distil", record.job.folder)
        if trained := done.get(f"retrain/{run}-{trained_as(name)}"):
            points += _curve("rl", trained.job.folder)
            seconds += trained.notes["seconds"]
        if name in tested:
            points += [(f"test/{k}", 0, float(v)) for k, v in tested[name]["scores"].items()]
        tags = _provenance(record, record.job, done, pinned) | _as_text({"current": True})
        tags[_DESCRIPTION] = _samples(each["samples"], done)
        if test:
            tags |= _as_text({"selected": name in tested})
        inherited = ("lr", "beta_prime") if record.job.stage in ("dial", "distil") else ()
        shown = {k: v for k, v in settings.items() if k not in inherited and "_model" not in k}
        label = " ".join([system["method"], *map(_short, shown.items()), params["model"]])
        yield RunView(key, label, "FINISHED", params, tags, points, seconds)


def _short(setting: tuple[str, float | str]) -> str:
    """The UI's table shows only the first 22 letters or so of a name."""
    key, value = setting
    if isinstance(value, str):
        return value
    if key == "lr":
        return np.format_float_scientific(value, trim="-", exp_digits=1)
    return f"{_SYMBOLS.get(key, key)}={value:g}"


def _cautions(run: str, done: Mapping[str, Record]) -> list[str]:
    """Return the study's cautions that concern this run, or until the summary those of the data."""
    summary = done.get("summary")
    if summary and run in summary.job.params["runs"]:
        return [each.text for each in read_cautions(summary.job.folder) if each.run in (None, run)]
    return read_findings(done["corpus"].job.folder) if "corpus" in done else []


def _description(cautions: list[str], samples: str) -> str:
    """Return Markdown with as many cautions as fit in a tag, and then the sample captions."""
    if not cautions:
        return samples
    ending = "\n\nThere are more in the report."
    room = _LONGEST_TAG - len(samples) - len(ending) - len("\n\n")
    text = "Cautions:\n"
    for caution in cautions:
        # Indented, so that Markdown shows it as it is.
        line = f"\n    {' '.join(caution.split())[:1000]}"
        if len(text) + len(line) > room:
            text += ending
            break
        text += line
    return f"{text}\n\n{samples}".rstrip()


def _samples(samples: list[dict[str, Any]], done: Mapping[str, Record]) -> str:
    """Indented, so that Markdown shows them as they are."""
    files = _file_names(done["corpus"].job.folder, done["corpus"].digest)
    lines = (" ".join(f"{files[str(n['image_id'])]}: {n['caption']}".split()) for n in samples)
    return "Validation captions:\n\n" + "\n".join(f"    {line[:500]}" for line in lines)


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)[:500]
        for key, value in values.items()
        if value is not None
    }
