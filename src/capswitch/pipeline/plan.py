"""The jobs that params.yaml asks for, held against what results/ has."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from capswitch.errors import CapswitchError, some
from capswitch.files import damaged, write_document
from capswitch.pipeline.digests import Digests
from capswitch.pipeline.gaps import can_be_filled, obstacles
from capswitch.pipeline.graph import Graph
from capswitch.pipeline.job import COSTLY_STAGES, RESULTS, Context, Job, flatten
from capswitch.pipeline.locations import find_source, user_path
from capswitch.pipeline.machine import cpu_count
from capswitch.pipeline.records import Record, all_records, backdate
from capswitch.pipeline.schema import Params
from capswitch.pipeline.study_jobs import OPTIONAL_STAGES, add_study

_MOST_THREADS = 8
# A job has one key of each of these sets, or none.
_ALTERNATIVES = {
    "the data set": {"data.content", "data.name", "data.scenes.seed"},
    "the source of the features": {"features.backbone", "features.path"},
    "base": {"base"},
}
_INPUT_JOBS = ("data", "corpus", "features")


class Plan:
    """Reads the workspace, and changes nothing in results/ until `sync_stamps`."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.context = _context(params)
        self.digests = Digests()
        self.records = all_records()
        self.pinned = self._pinned_jobs()
        self.kept: set[str] = set()  # pinned, and there to keep
        self.outdated: set[str] = set()  # kept, although their code has changed
        graph = Graph(params, self.context, self.digests, self._settle)
        add_study(graph, self._rests_on_pin)
        self.jobs = graph.jobs
        self.current: dict[str, Record] = {}
        self.fillable: dict[str, list[str]] = {}  # scored without metrics that can run now
        for job in self.jobs.values():
            if (record := self._whole_record(job.id)) and self._is_current(job, record):
                if metrics := can_be_filled(record, self.context):
                    self.fillable[job.id] = metrics
                else:
                    self.current[job.id] = record
        self.digests.save()

    def sync_stamps(self) -> None:
        """Leave a stamp only where the work is current, which is all that Snakemake looks at."""
        depths: dict[str, int] = {}
        for job in self.jobs.values():
            depths[job.id] = 1 + max((depths[need.job] for need in job.needs.values()), default=0)
            if job.id not in self.current:
                job.stamp.unlink(missing_ok=True)
            elif job.stamp.exists():
                backdate(job.stamp, depths[job.id])

    def write_fingerprints(self) -> None:
        """A file for each stage. Through these, DVC sees changes in the code and in users' data."""
        stages: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for stage in OPTIONAL_STAGES:
            stages[stage] = {}
            (RESULTS / stage).mkdir(parents=True, exist_ok=True)  # DVC expects every output
        for job in self.jobs.values():
            stages[job.stage][job.id] = " ".join([job.fingerprint, *self.fillable.get(job.id, ())])
        for stage, fingerprints in stages.items():
            write_document(RESULTS / "plan" / f"{stage}.json", "plan", {"jobs": fingerprints})

    def notices(self) -> Iterator[str]:
        """What is about to be discarded and why, what a pin keeps, and what cannot be scored."""
        scoring = [job for job in self.jobs.values() if job.stage == "score_test"]
        if any(job.id not in self.current for job in scoring):
            for metric, reason in obstacles(scoring[0], self.context).items():
                yield f"The metric {metric} will stay empty: {reason}"
        if "features" not in self.current or "summary" not in self.records:
            yield from self.jobs["summary"].params["remarks"]
        if self.outdated:
            yield f"Pinned, so kept although their code has changed: {some(sorted(self.outdated))}."
        for job in self.jobs.values():
            before = self.records.get(job.id)
            if job.stage in COSTLY_STAGES and before and job.id not in self.current:
                certain = before.job.recipe != job.recipe or before.missing()
                fate = "will be replaced" if certain else "will be replaced if its inputs differ"
                yield f"{job.folder} {fate}. {self._changes(job, before)}"

    def _changes(self, job: Job, before: Record) -> str:
        modules: set[str] = set()
        for each in self.with_ancestors(job).values():
            if each.id in self.records:
                modules |= {
                    m for m, _ in each.code.items() - self.records[each.id].job.code.items()
                }
        if values := _changed_values(before.job, job):
            return f"Changed: {some([*values, *sorted(modules)])}."
        if missing := before.missing():
            return f"Missing: {some(missing)}."
        if modules:
            name = job.params.get("model", "features")
            return (
                f"Changed: the code in {some(sorted(modules))}. To keep it, stop now and put "
                f"'{name}' under pin in params.yaml."
            )
        return "What it was made from has been, or will be, made again."

    def with_ancestors(self, job: Job) -> dict[str, Job]:
        found = {job.id: job}
        for each in reversed(self.jobs.values()):
            if each.id in found:
                found |= {need.job: self.jobs[need.job] for need in each.needs.values()}
        return found

    def _pinned_jobs(self) -> set[str]:
        """A pin holds all that its finished model was made from, too."""
        pinned = set()
        for pin in self.params.pin:
            model, _, stage = pin.partition("/")
            stages = [stage] if stage else ["ce", "rl"]
            runs = [f"{each}/{model}-seed{seed}" for each in stages for seed in self.params.seed]
            pinned |= {"features"} if pin == "features" else set(runs)
            if not stage:
                pinned |= {job for job in self.records if job.startswith(f"retrain/{model}-seed")}
        finished = {job for job in pinned if self._whole_record(job)}
        return finished | set(_INPUT_JOBS) if finished else set()

    def _settle(self, job: Job) -> Job:
        record = self._whole_record(job.id) if job.id in self.pinned else None
        if record is None:
            return job
        if changed := _changed_values(record.job, job):
            raise CapswitchError(
                f"{job.folder} is held by pin in params.yaml, but was made with other parameters "
                f"or data: {some(changed)}. Put those back, or remove the pin to make it again."
            )
        self.kept.add(job.id)
        if record.job.recipe != job.recipe:
            self.outdated.add(job.id)
        return record.job

    def _rests_on_pin(self, run: str) -> bool:
        trained = self.kept & {f"ce/{run}", f"rl/{run}"}
        retrained = any(job.startswith(f"retrain/{run}-") for job in self.kept)
        return bool(trained or retrained or self.outdated & set(_INPUT_JOBS))

    def _whole_record(self, job_id: str) -> Record | None:
        record = self.records.get(job_id)
        if record is None or record.missing():
            return None
        altered = record.altered(self.digests)
        if altered and record.job.stage in COSTLY_STAGES:
            raise damaged(altered[0], "it is not what the job wrote")
        return None if altered else record

    def _is_current(self, job: Job, record: Record) -> bool:
        same = record.job.fingerprint == job.fingerprint
        return job.id in self.kept or (same and record.follows_from(self.current))


def _changed_values(before: Job, after: Job) -> list[str]:
    """A key that an earlier capswitch lacked had its default then. Other data is a change too."""
    old, new = before.lineage, after.lineage
    was = flatten(Params().model_dump()) | old
    changes = [f"{k} from {was[k]} to {new[k]}" for k in new if was.get(k, new[k]) != new[k]]
    for what, keys in _ALTERNATIVES.items():
        if (keys & old.keys()) != (keys & new.keys()):
            changes.insert(0, what)
    return changes


def _context(params: Params) -> Context:
    # Not from --cores: sums over another number of threads round differently.
    each = max(1, cpu_count() // params.processes)
    threads = min(each, _MOST_THREADS) if params.threads == "auto" else params.threads
    backbone = params.features.backbone
    folder = str(user_path(backbone))
    local = backbone != "pixels" and Path(folder).is_dir()
    if not local and backbone.startswith(("/", ".", "~")):
        raise CapswitchError(f"{folder} is not a folder. Correct features.backbone.")
    data_path, image_root, has_images = user_path(params.data.path), None, True
    if data_path:
        source = find_source(data_path, user_path(params.data.images))
        image_root = str(source.image_root)
        has_images = not params.features.path or bool(source.image_files())
    return Context(
        device=params.device,
        threads=threads,
        processes=params.processes,
        save_every_seconds=params.save_every_seconds,
        data_path=data_path,
        image_root=image_root,
        has_images=has_images,
        backbone=folder if local else backbone,
    )
