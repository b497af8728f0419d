"""The jobs that the rules describe, held against what results/ has."""

import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from capswitch.config.loading import flatten
from capswitch.core.digests import Digests, digest_of
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import damaged, write_document, write_text
from capswitch.core.plugins import plugged
from capswitch.pipeline.study import Study
from capswitch.provenance import staleness, user_files
from capswitch.provenance.records import all_records, input_digests
from capswitch.stages import CONCLUSIONS, COSTLY_STAGES, VERSIONS
from capswitch.stages.shared.task import RESULTS, SCRATCH, Context, Job

NOTES = SCRATCH / "stale"
_INPUT_JOBS = ("data", "corpus", "features", "image_tokens")


class Plan:
    """Reads the graph from Snakemake's rules. Of results/, it changes nothing but file times."""

    def __init__(self, study: Study, context: Context, rule_named: Callable[[str], Any]) -> None:
        self.study, self.context, self._rule_named = study, context, rule_named
        self.digests, self.records = Digests(), all_records()
        self.jobs: dict[str, Job] = {}  # each after all that it needs
        self.reasons: dict[str, str] = {}  # why a job's own folder is stale
        self.due: list[str] = []  # those jobs, and all that follow them
        self.pinned = self._pinned_jobs()
        self.outdated: set[str] = set()  # pinned, although their version has changed
        self.is_reading = False
        self._products: dict[str, list[str]] = {}
        self._settled: set[str] = set()

    def add_makers(self, files: Iterable[str]) -> None:
        for file in files:
            job_id = Path(file).parent.relative_to(RESULTS).as_posix()
            if job_id not in self.jobs:
                stage = job_id.partition("/")[0]
                self.job(stage, self._rule_named(stage).get_wildcards(file))

    def job(self, stage: str, wildcards: Mapping[str, str]) -> Job:
        rule = self._rule_named(stage)
        outputs, _ = rule.expand_output(wildcards)
        job_id = Path(outputs.record).parent.relative_to(RESULTS).as_posix()
        if job_id in self.jobs:
            return self.jobs[job_id]
        self.is_reading = True  # so that the rule's own `if_stale` gives nothing
        inputs = rule.expand_input(wildcards)[0]
        self.is_reading = False
        self.add_makers(map(str, inputs))
        params = rule.expand_params(wildcards, inputs, outputs, None)[0]
        files = {role: [n] if isinstance(n, str) else n for role, n in inputs.items()}
        job = Job(
            stage,
            job_id.partition("/")[2],
            params=_plain({key: value for key, value in params.items() if value not in (None, [])}),
            inputs={role: list(map(str, listed)) for role, listed in files.items() if listed},
            versions={},
            lineage={},
            fingerprint="",
            copies=[Path(file).name for file in outputs if Path(file).parent == RESULTS],
        )
        self._products[job_id] = [*outputs, *filter(None, [rule.expand_benchmark(wildcards)])]
        self._add(self._completed(job))
        return self.jobs[job_id]

    def _completed(self, job: Job) -> Job:
        before = [self.jobs[need] for need in job.needs]
        lineage = {key: value for each in before for key, value in each.lineage.items()}
        job = replace(job, lineage=lineage | flatten(job.params))
        versions, earlier = staleness.versions_of(job), [each.fingerprint for each in before]
        if job.stage in CONCLUSIONS:
            # They show labels and parameters too, which can change while no result does.
            versions["a parameter or plug-in"] = digest_of(
                [earlier, [each.version for each in plugged()]]
            )
        job = replace(job, versions=versions)
        if job.id in self.pinned:
            kept = self.records[job.id].job
            if changed := staleness.changed_values(kept.lineage, job.lineage):
                raise CapswitchError(
                    f"{job.folder} is held by pin in params.yaml, but was made with other "
                    f"parameters or data: {some(changed)}. Put those back, or remove the pin to "
                    "make it again."
                )
            if self._would_differ(job):
                self.outdated.add(job.id)
            job = replace(job, versions=kept.versions)
        return replace(job, fingerprint=digest_of([job.id, job.params, job.versions, earlier]))

    def _would_differ(self, job: Job) -> bool:
        """Return whether a pinned job has a new version, or its plug-in reads a changed file."""
        record = self.records[job.id]
        before = staleness.with_present_plugin_versions(record.job, job)
        if staleness.changed_versions(before, job):
            return True
        return bool(staleness.changed_user_files(record, job, self.context, self.digests))

    def _add(self, job: Job) -> None:
        record, read = self.records.get(job.id), input_digests(job, self.records.get)
        if job.stage in COSTLY_STAGES:
            self._is_whole(job.id)
        pinned = job.id in self.pinned
        reason = staleness.why_stale(record, job, read, self.context, self.digests, pinned=pinned)
        if reason:
            self.reasons[job.id] = reason
        if reason or not set(self.due).isdisjoint(job.needs):
            self.due.append(job.id)
        self.jobs[job.id] = job

    def _is_whole(self, job_id: str) -> bool:
        record = self.records.get(job_id)
        if record is None or record.missing():
            return False
        altered = record.altered(self.digests)
        if altered and record.job.stage in COSTLY_STAGES:
            raise damaged(altered[0], "it is not what the job wrote")
        return not altered

    def _pinned_jobs(self) -> set[str]:
        """A pin holds the corpus and features that its finished model was made from, too."""
        patterns = {"features": "features|image_tokens"}
        for model in self.study.sources.models:
            patterns[model] = rf"(ce|rl|retrain)/{model}-seed.*"
            patterns[f"{model}/ce"] = rf"ce/{model}-seed.*"
        wanted = "|".join(patterns[pin] for pin in self.study.params.pin)
        held = {job for job in self.records if re.fullmatch(wanted, job) and self._is_whole(job)}
        return held | set(filter(self._is_whole, _INPUT_JOBS)) if held else set()

    def pinned_runs(self) -> list[str]:
        """Those whose rows rest on a pin."""
        names = [f"{job.partition('/')[2]}-" for job in self.pinned]
        all_rest = self.outdated.intersection(_INPUT_JOBS)
        runs = self.study.runs
        return [run for run in runs if all_rest or any(n.startswith(f"{run}-") for n in names)]

    def tell_snakemake(self, job: Job) -> list[str]:
        """Snakemake goes by file times. For a stale folder, give it an input that is newer."""
        products = [path for path in self._products[job.id] if os.path.lexists(path)]
        if job.id not in self.reasons:
            self._settle(job)
            return []
        # It is named for the reason, which `snakemake -n` then shows.
        name = re.sub(r"[^\w.]+", "_", self.reasons[job.id], flags=re.ASCII)[:100].strip("_")
        note = NOTES / job.id.replace("/", "-") / name
        if job.id not in self._settled:
            self._settled.add(job.id)
            # Snakemake overlooks a small input whose content it has seen before.
            write_text(note, f"{self.reasons[job.id]}.\n{time.time_ns()}\n")
            written = note.stat().st_mtime_ns
            if products and min(map(_time_of, products)) >= written - 10**9:
                _set_time(min(products, key=os.path.getsize), written - 2 * 10**9)
        return [str(note)]

    def _settle(self, job: Job) -> None:
        """Move a current folder's times forward where they contradict its record."""
        if job.id in self._settled or job.id in self.due:
            return
        self._settled.add(job.id)
        for need in job.needs:
            self._settle(self.jobs[need])
        inputs = [file for listed in job.inputs.values() for file in listed]
        newest = max(map(_time_of, inputs), default=0)
        for path in filter(os.path.lexists, self._products[job.id]):
            if _time_of(path) < newest:
                _set_time(path, newest)

    def write_fingerprints(self) -> None:
        """A file for each stage. Through these, DVC sees new versions and users' edits."""
        stages: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for job in self.jobs.values():
            stages[job.stage][job.id] = " ".join([job.fingerprint, *self._surroundings(job)])
        for stage in (*VERSIONS, *CONCLUSIONS):
            write_document(RESULTS / "plan" / f"{stage}.json", "plan", {"jobs": stages[stage]})
            if not stages[stage]:
                (RESULTS / stage).mkdir(exist_ok=True)  # DVC expects every output

    def _surroundings(self, job: Job) -> list[str]:
        """Return what can make a finished job stale while its fingerprint stays the same."""
        record = self.records.get(job.id)
        if record is None:
            return []
        found = staleness.newly_computable(record, self.context)
        if record.user_files and job.id not in self.pinned:
            code_files = staleness.code_files(job, self.context)
            found.append(user_files.present_digest(record.user_files, code_files, self.digests))
        return found

    def notices(self, *, all_reasons: bool = False) -> Iterator[str]:
        """What is about to be discarded and why, what a pin keeps, and what cannot be scored."""
        if scoring := [self.jobs[job] for job in self.due if job.startswith("score_test/")]:
            for metric, reason in self.context.missing_metrics(scoring[0]).items():
                yield f"The metric {metric} will stay empty: {reason}"
        if "features" in self.due or "summary" not in self.records:
            yield from self.study.remarks
        if self.outdated:
            yield f"Pinned, so kept despite a new version: {some(sorted(self.outdated))}."
        makers = {record.notes.get("code") for record in self.records.values()}
        if makers and staleness.code_digest() not in makers:
            yield (
                "capswitch's code differs from what made these results. They stay, unless a "
                "version has risen; `snakemake --forcerun STAGE` makes a stage's again."
            )
        for job in (self.jobs[n] for n in self.due if n in self.records.keys() - self.pinned):
            reason = self.reasons.get(job.id, "")
            if job.stage in COSTLY_STAGES:
                yield _replacement(job, reason)
            elif reason and all_reasons:
                yield f"{job.folder} is stale. {reason}."


def _replacement(job: Job, reason: str) -> str:
    if not reason:
        return f"{job.folder} will be replaced if its inputs come out differently."
    notice = f"{job.folder} will be replaced. {reason}."
    if "the version of" in reason or reason.startswith(staleness.CHANGED_USER_FILES):
        name = job.params.get("model", "features")
        notice += f" To keep it, stop now and put '{name}' under pin in params.yaml."
    return notice


def _plain(params: Mapping[str, Any]) -> dict[str, Any]:
    """As a record will give them back."""
    plain: dict[str, Any] = json.loads(json.dumps(params, default=lambda each: each.model_dump()))
    return plain


def _carrier(path: str) -> str:
    """The file by which Snakemake knows the time of a file or folder."""
    mark = f"{path}/.snakemake_timestamp"
    return mark if os.path.exists(mark) else path


def _time_of(path: str) -> int:
    return os.lstat(_carrier(path)).st_mtime_ns


def _set_time(path: str, time_ns: int) -> None:
    with suppress(OSError):  # the job is then scheduled, and keeps its outputs
        os.utime(_carrier(path), ns=(time_ns, time_ns), follow_symlinks=False)
