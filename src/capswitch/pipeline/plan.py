"""The jobs that the rules describe, and which of them are stale by their records in results/."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from capswitch.config.loading import flatten
from capswitch.core.digests import Digests, digest_of
from capswitch.core.errors import CapswitchError, some
from capswitch.core.files import damaged, write_document
from capswitch.core.plugins import plugin_components
from capswitch.core.run_id import RunId
from capswitch.provenance import staleness, user_files
from capswitch.provenance.records import all_records, input_digests
from capswitch.stages import CONCLUSIONS, COSTLY_STAGES, VERSIONS
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import RESULTS, Context, Job

_INPUT_JOBS = ("data", "corpus", "features", "image_tokens")  # every model rests on these


class Plan:
    """A study's jobs, as Snakemake's rules describe them. Making one changes nothing in results/.

    A job's id is its folder under results/, such as 'rl/att2in-seed0'. `get_rule` returns
    Snakemake's rule of a stage.
    """

    def __init__(self, study: Study, context: Context, get_rule: Callable[[str], Any]) -> None:
        self.study = study
        self.context = context
        self._get_rule = get_rule
        self.digests = Digests()
        self.records = all_records()
        self.jobs: dict[str, Job] = {}  # each after all that it needs
        self.outputs: dict[str, list[str]] = {}  # the files whose times Snakemake looks at
        self.reasons: dict[str, str] = {}  # for each stale job, why it is
        self.due: list[str] = []  # the stale jobs, and all that follow them
        self.pinned = self._pinned_jobs()
        self.outdated: set[str] = set()  # pinned, although their version has changed
        self.is_reading_inputs = False  # while set, a rule's `if_stale` gives nothing

    def add_makers(self, files: Iterable[str]) -> None:
        """Add the jobs that make these files, and all that they need."""
        for file in files:
            job_id = _job_id_of(file)
            if job_id not in self.jobs:
                stage = job_id.partition("/")[0]
                self.job(stage, self._get_rule(stage).get_wildcards(file))

    def job(self, stage: str, wildcards: Mapping[str, str]) -> Job:
        """Return the rule's job for these wildcards. A new one is added, after all it needs."""
        rule = self._get_rule(stage)
        outputs, _ = rule.expand_output(wildcards)
        job_id = _job_id_of(outputs.record)
        if job_id in self.jobs:
            return self.jobs[job_id]
        self.is_reading_inputs = True
        inputs = rule.expand_input(wildcards)[0]
        self.is_reading_inputs = False
        self.add_makers(map(str, inputs))
        params = rule.expand_params(wildcards, inputs, outputs, None)[0]
        job = Job(
            stage,
            job_id.partition("/")[2],
            params=_plain_params(params),
            inputs=_files_by_role(inputs),
            versions={},
            lineage={},
            fingerprint="",
            copies=[Path(file).name for file in outputs if Path(file).parent == RESULTS],
        )
        self.outputs[job_id] = list(outputs)
        if benchmark := rule.expand_benchmark(wildcards):
            self.outputs[job_id].append(benchmark)
        self._add(self._with_provenance(job))
        return self.jobs[job_id]

    def _with_provenance(self, job: Job) -> Job:
        """Return the job with its lineage, versions and fingerprint filled in."""
        upstream = [self.jobs[need] for need in job.needs]
        lineage: dict[str, Any] = {}
        for earlier in upstream:
            lineage |= earlier.lineage
        job = replace(job, lineage=lineage | flatten(job.params))
        upstream_fingerprints = [earlier.fingerprint for earlier in upstream]
        versions = staleness.versions_of(job)
        if job.stage in CONCLUSIONS:
            # They show labels and parameters too, which can change while no result does.
            plugin_versions = [component.version for component in plugin_components()]
            versions["a parameter or plug-in"] = digest_of([upstream_fingerprints, plugin_versions])
        job = replace(job, versions=versions)
        if job.id in self.pinned:
            job = self._with_pinned_versions(job)
        fingerprint = digest_of([job.id, job.params, job.versions, upstream_fingerprints])
        return replace(job, fingerprint=fingerprint)

    def _with_pinned_versions(self, job: Job) -> Job:
        """Return the job with the versions in its record. Refuse other parameters or data."""
        recorded = self.records[job.id].job
        if changed := staleness.changed_values(recorded.lineage, job.lineage):
            raise CapswitchError(
                f"{job.folder} is held by pin in params.yaml, but was made with other "
                f"parameters or data: {some(changed)}. Put those back, or remove the pin to "
                "make it again."
            )
        if self._would_differ(job):
            self.outdated.add(job.id)
        return replace(job, versions=recorded.versions)

    def _would_differ(self, job: Job) -> bool:
        """Return whether a pinned job has a new version, or its plug-in reads a changed file."""
        record = self.records[job.id]
        before = staleness.with_present_plugin_versions(record.job, job)
        if staleness.changed_versions(before, job):
            return True
        return bool(staleness.changed_user_files(record, job, self.context, self.digests))

    def _add(self, job: Job) -> None:
        """Enter the job, and whether it is stale or due."""
        inputs = input_digests(job, self.records.get)
        if job.stage in COSTLY_STAGES:
            self._verify_outputs(job.id)
        record = self.records.get(job.id)
        pinned = job.id in self.pinned
        reason = staleness.why_stale(record, job, inputs, self.context, self.digests, pinned=pinned)
        if reason:
            self.reasons[job.id] = reason
        if reason or not set(self.due).isdisjoint(job.needs):
            self.due.append(job.id)
        self.jobs[job.id] = job

    def _verify_outputs(self, job_id: str) -> bool:
        """Return whether the job's outputs are as it wrote them. Refuse altered costly ones."""
        record = self.records.get(job_id)
        if record is None or record.missing():
            return False
        altered = record.altered(self.digests)
        if altered and record.job.stage in COSTLY_STAGES:
            raise damaged(altered[0], "it is not what the job wrote")
        return not altered

    def _pinned_jobs(self) -> set[str]:
        """Return the finished jobs that `pin` names, with the corpus and features behind them."""
        patterns = {"features": "features|image_tokens|model_features/.+"}
        for model in self.study.sources.models:
            patterns[model] = f"(ce|rl|retrain)/{RunId.pattern(model)}.*"
            patterns[f"{model}/ce"] = f"ce/{RunId.pattern(model)}"
        pattern = "|".join(patterns[pin] for pin in self.study.params.pin)
        named = [job_id for job_id in self.records if re.fullmatch(pattern, job_id)]
        pinned = set(filter(self._verify_outputs, named))
        if pinned:
            pinned.update(filter(self._verify_outputs, _INPUT_JOBS))
        return pinned

    def pinned_runs(self) -> list[str]:
        """Return the runs that have a pinned model, or all if outdated inputs are pinned."""
        if self.outdated.intersection(_INPUT_JOBS):
            return self.study.runs
        # With a dash, so that seed1 does not match seed10. A retrained model's name goes on.
        names = [f"{job_id.partition('/')[2]}-" for job_id in self.pinned]
        return [run for run in self.study.runs if any(name.startswith(f"{run}-") for name in names)]

    def write_fingerprints(self) -> None:
        """Write results/plan/STAGE.json, through which DVC sees all that makes a stage stale."""
        by_stage: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for job in self.jobs.values():
            by_stage[job.stage][job.id] = " ".join([job.fingerprint, *self._outside_state(job)])
        for stage in (*VERSIONS, *CONCLUSIONS):
            write_document(RESULTS / "plan" / f"{stage}.json", "plan", {"jobs": by_stage[stage]})
            if not by_stage[stage]:
                (RESULTS / stage).mkdir(exist_ok=True)  # DVC expects every output

    def _outside_state(self, job: Job) -> list[str]:
        """Return what can make a finished job stale while its fingerprint stays the same."""
        record = self.records.get(job.id)
        if record is None:
            return []
        state = staleness.newly_computable(record, self.context)
        if record.user_files and job.id not in self.pinned:
            code_files = staleness.code_files(job, self.context)
            state.append(user_files.present_digest(record.user_files, code_files, self.digests))
        return state

    def notices(self, *, all_reasons: bool = False) -> Iterator[str]:
        """Yield what cannot be scored, what a pin keeps, and what will be discarded and why."""
        if scoring := [job_id for job_id in self.due if job_id.startswith("score_test/")]:
            for metric, reason in self.context.missing_metrics(self.jobs[scoring[0]]).items():
                yield f"The metric {metric} will stay empty: {reason}"
        if "features" in self.due or "summary" not in self.records:
            yield from self.study.remarks
        if self.outdated:
            yield f"Pinned, so kept despite a new version: {some(sorted(self.outdated))}."
        code_digests = {record.notes.get("code") for record in self.records.values()}
        if code_digests and staleness.code_digest() not in code_digests:
            yield (
                "capswitch's code differs from what made these results. They stay, unless a "
                "version has risen; `snakemake --forcerun STAGE` makes a stage's again."
            )
        for job_id in self.due:
            if job_id not in self.records or job_id in self.pinned:
                continue
            job = self.jobs[job_id]
            reason = self.reasons.get(job_id, "")
            if job.stage in COSTLY_STAGES:
                yield _replacement_notice(job, reason)
            elif reason and all_reasons:
                yield f"{job.folder} is stale. {reason}."


def _replacement_notice(job: Job, reason: str) -> str:
    """Return why costly work will be replaced, and how to keep it if a pin can."""
    if not reason:
        return f"{job.folder} will be replaced if its inputs come out differently."
    notice = f"{job.folder} will be replaced. {reason}."
    if "the version of" in reason or reason.startswith(staleness.CHANGED_USER_FILES):
        name = job.params.get("model", "features")
        notice += f" To keep it, stop now and put '{name}' under pin in params.yaml."
    return notice


def _job_id_of(file: str) -> str:
    """Return the id of the job in whose folder the file lies."""
    return Path(file).parent.relative_to(RESULTS).as_posix()


def _files_by_role(inputs: Any) -> dict[str, list[str]]:
    """Return a rule's named inputs as lists of paths, without the empty ones."""
    by_role = {}
    for role, files in inputs.items():
        if isinstance(files, str):
            by_role[role] = [str(files)]
        elif files:
            by_role[role] = [str(file) for file in files]
    return by_role


def _plain_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a rule's `params:` as a record gives them back from JSON, without the empty ones."""
    given = {key: value for key, value in params.items() if value not in (None, [])}
    text = json.dumps(given, default=lambda section: section.model_dump())
    plain: dict[str, Any] = json.loads(text)
    return plain
