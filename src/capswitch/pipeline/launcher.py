"""All that the Snakefile asks of capswitch, from reading params.yaml to the closing table.

Snakemake calls it in this order:

1. `Launcher(...)`, before the rules: read the parameters, and see to the input files.
2. `read_rules`, after them: compare each job with its record, which gives the `Plan`.
3. The input functions from `if_stale`, as it builds its graph: make it schedule the stale jobs.
4. `start`, if there is work: write each job's spec, which its `WORKER` process reads.
5. `finish`: print the closing table.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from capswitch.config.loading import PARAMS, load_params, validate
from capswitch.core import locks
from capswitch.core.errors import CapswitchError, explain_os_error
from capswitch.core.files import read_document, write_document
from capswitch.core.machine import output_of
from capswitch.pipeline.base_checks import check_base
from capswitch.pipeline.conclusions import closing_message, withdraw_conclusions
from capswitch.pipeline.early_checks import (
    check_chair,
    check_disk,
    check_given_retriever,
    check_gpu,
    check_models,
)
from capswitch.pipeline.file_times import STALE_NOTES, FileTimes
from capswitch.pipeline.inventory import collecting, provide_inputs
from capswitch.pipeline.plan import Plan
from capswitch.pipeline.pretrained_models import revisions_of_base
from capswitch.pipeline.queued import share_caches
from capswitch.pipeline.resources import Resources
from capswitch.pipeline.sources import Sources, survey
from capswitch.pipeline.template import TEMPLATE
from capswitch.provenance import backups
from capswitch.provenance.job_spec import SPECS, JobSpec
from capswitch.provenance.records import RECORD, Record, input_digests
from capswitch.provenance.staleness import ATTEMPT, attempt_at
from capswitch.provenance.uncommitted import uncommitted_changes
from capswitch.stages import CONCLUSIONS
from capswitch.stages.shared import revisions
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import RESULTS, SCRATCH, Context
from capswitch.tracking.tracker import Tracker

# With exec, a signal for the job reaches Python, which then saves its state.
WORKER = f"exec {shlex.quote(sys.executable)} -m capswitch.provenance.worker"
WORKFLOW_LOCK = SCRATCH / "locks" / "workflow"
_SNAPSHOT = SPECS / "study"  # for a cluster's nodes, each of which reads the Snakefile again
_TRACKED_STAGES = {"ce", "rl", "score_val", "dial", "compare", "export", "summary", "report"}


@contextmanager
def _without_traceback() -> Iterator[None]:
    """Turn an error that the user can mend into an exit, for which Snakemake prints no trace."""
    try:
        yield
    except CapswitchError as error:
        raise SystemExit(f"Error: {error}") from error
    except OSError as error:
        raise SystemExit(f"Error: {explain_os_error(error)}") from error


class Launcher:
    """Connects one run of Snakemake to a study. `workflow` and `config` are Snakemake's objects."""

    @_without_traceback()
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        if not workflow.is_main_process and _SNAPSHOT.exists():
            snapshot = read_document(_SNAPSHOT, "study")
            params = validate(snapshot["params"], PARAMS)
            sources = Sources(**snapshot["sources"])
            self.context = Context(**snapshot["context"])
        else:
            share_caches()
            params = load_params(overrides=config)
            provide_inputs(params, may_download=not workflow.output_settings.dryrun)
            sources, self.context = survey(params)
        self.workflow = workflow
        self.overrides = config
        self.study = Study(params, sources)
        self.resources = Resources(workflow, self.study, self.context)
        self.plan: Plan | None = None  # only the main process makes one
        self._file_times: FileTimes | None = None
        self._stage_rules: set[str] = set()  # the names of all rules but the user's
        self._working_stages: set[str] = set()
        self._tracker: Tracker | None = None

    @_without_traceback()
    def read_rules(self, targets: Iterable[str]) -> None:
        """Plan the jobs behind the targets, say what they replace, and refuse known faults."""
        if not self.workflow.is_main_process:
            return
        if not locks.is_held(WORKFLOW_LOCK):
            shutil.rmtree(SPECS, ignore_errors=True)
            shutil.rmtree(STALE_NOTES, ignore_errors=True)
        plan = self.plan = Plan(self.study, self.context, self.workflow.get_rule)
        self._file_times = FileTimes(plan)
        plan.add_makers(targets)
        plan.digests.save()
        for notice in plan.notices(all_reasons=self.workflow.output_settings.dryrun):
            print(notice, file=sys.stderr)
        _refuse_known_faults(plan)
        backups.renew(plan.jobs.keys() - set(plan.due))

    def if_stale(self, stage: str) -> Callable[[Any], list[str]]:
        """Return the rule's input function that gives a new file if the job is stale, else none."""
        self._stage_rules.add(stage)

        def stale_note(wildcards: Any) -> list[str]:
            if self.plan and self.plan.is_reading_inputs:
                return []
            self._disable_snakemake_backups()
            if self.plan is None or self._file_times is None:
                return []
            with _without_traceback():
                job = self.plan.job(stage, dict(wildcards))
                return self._file_times.extra_inputs(job)

        return stale_note

    def records_of(self, *stages: str) -> Callable[[Any], list[str]]:
        """Return an input function that gives the record of each planned job of these stages."""

        def records(_wildcards: Any) -> list[str]:
            jobs = self.plan.jobs.values() if self.plan else ()
            return [str(job.folder / RECORD) for job in jobs if job.stage in stages]

        return records

    def pinned_runs(self, _wildcards: Any) -> list[str]:
        """Return the runs whose rows the summary marks as pinned."""
        return self.plan.pinned_runs() if self.plan else []

    def record_beside(self, wildcards: Any) -> str:
        """Return the input of the rule `result_file`: the record of the job that makes the file.

        By now the user's rules are known, so this also gives every other rule precedence.
        """
        for rule in self.workflow.rules:
            self.workflow.ruleorder(rule.name, "result_file")
        return f"{RESULTS}/{wildcards.job}/record.json"

    def _disable_snakemake_backups(self) -> None:
        """Stop Snakemake from copying our update() outputs aside, and back after a failure.

        Ours are replaced whole or not at all, and a copy of COCO's features would take 35 GB.
        """
        persistence = self.workflow.persistence
        if "backup_output" in vars(persistence):  # replaced already
            return

        def is_stage_output(path: Path) -> bool:
            jobs = self.workflow.dag.jobs
            return any(job.name in self._stage_rules and str(path) in job.output for job in jobs)

        def backup_output(path: Path) -> None:
            if not is_stage_output(path):
                snakemake_backup(path)

        def restore_output(path: Path) -> Any:
            return path.exists() if is_stage_output(path) else snakemake_restore(path)

        with suppress(AttributeError):  # these methods are private to Snakemake
            snakemake_backup = persistence.backup_output
            snakemake_restore = persistence.restore_output
            persistence.backup_output = backup_output
            persistence.restore_output = restore_output

    @_without_traceback()
    def start(self) -> None:
        """Lock the study, write the jobs' specs and start MLflow's tracker.

        Snakemake calls this only when there is work to do.
        """
        plan, params = self.plan, self.study.params
        assert plan
        self._lock = locks.acquire(WORKFLOW_LOCK, wait=False)
        if self._lock is None:
            raise CapswitchError("another run is working in this folder. Wait for it, or stop it.")
        scheduled, forced = self._scheduled_jobs(plan)
        # The other scheduled jobs only follow these, and keep their outputs if their inputs stay.
        stale = forced | (scheduled & plan.reasons.keys())
        if not self.workflow.non_local_exec and not self.workflow.touch:
            check_gpu(plan, forced | (scheduled & set(plan.due)))
            check_models(plan, stale, runs_here=True)
        if "data" in stale and not self.workflow.touch:
            check_disk(params)
        if stale & {"data", "corpus", "features"} and not self.workflow.touch:
            for architecture, base in self.study.sources.bases.items():
                check_base(params, base, architecture)
        revisions.start_run(_kept_revisions(plan, stale) | revisions_of_base(params))
        _record_old_attempts(plan)
        self._write_specs(plan, forced)
        working = scheduled - plan.pinned
        self._working_stages = {plan.jobs[job_id].stage for job_id in working}
        if not self.workflow.touch:
            withdraw_conclusions(plan, working)
        if params.tracking.enabled and self._working_stages & _TRACKED_STAGES:
            self._tracker = Tracker(params)

    def _scheduled_jobs(self, plan: Plan) -> tuple[set[str], set[str]]:
        """Return the ids of the jobs that Snakemake will start, and of those under --forcerun."""
        scheduled, forced = set(), set()
        for snakemake_job in self.workflow.dag.needrun_jobs():
            if snakemake_job.name in self._stage_rules:
                job_id = plan.job(snakemake_job.name, snakemake_job.wildcards_dict).id
                scheduled.add(job_id)
                if self.workflow.dag.reason(snakemake_job).forced:
                    forced.add(job_id)
        return scheduled, forced

    def _write_specs(self, plan: Plan, forced: set[str]) -> None:
        """Write all that jobs and nodes read, so that an edit of params.yaml cannot reach them."""
        context = replace(self.context, commit=output_of("git", "rev-parse", "HEAD"))
        if context.commit:
            changes = uncommitted_changes(self.overrides, self.study.params.plugins)
            context = replace(context, uncommitted=changes)
        context = replace(context, jobs_per_gpu=self.resources.jobs_per_gpu)
        for job in plan.jobs.values():
            job_context = replace(context, threads=context.threads_of(job.id))
            JobSpec(job, job_context, pinned=job.id in plan.pinned, forced=job.id in forced).write()
        snapshot = {
            "sources": asdict(self.study.sources),
            "context": asdict(context),
            "params": self.study.params.model_dump(),
        }
        write_document(_SNAPSHOT, "study", snapshot)

    def finish(self) -> None:
        """Wait for MLflow's tracker, and print the table if this run has made it."""
        way_to_runs = self._tracker.stop() if self._tracker else ""
        if self._working_stages.intersection(CONCLUSIONS) and (RESULTS / "summary.csv").exists():
            print(closing_message(way_to_runs))


def _refuse_known_faults(plan: Plan) -> None:
    """Raise one error with all that would stop a job later."""
    faults: list[str] = []
    with collecting(faults):
        # Snakemake does not yet say whether the jobs go to a cluster.
        check_models(plan, plan.reasons, runs_here=False)
    with collecting(faults):
        check_given_retriever(plan.study.params, has_images=plan.context.has_images)
    with collecting(faults):
        check_chair(plan)
    if faults:
        raise CapswitchError("\n".join(faults))


def _record_old_attempts(plan: Plan) -> None:
    """Give unfinished work of format 1 a record, so that it is still resumed after this run.

    It is recognised by the old records of the jobs before it, which those jobs may now rewrite.
    """
    for job_id in plan.due:
        job = plan.jobs[job_id]
        inputs = input_digests(job, plan.records.get)
        folder = attempt_at(job, inputs)
        if folder and not (folder / ATTEMPT).exists():
            Record(job, inputs).write(folder, ATTEMPT)


def _kept_revisions(plan: Plan, stale: set[str]) -> dict[str, str]:
    """Return the revisions behind the results that stay, so that new ones compare with them."""
    kept: dict[str, str] = {}
    for job_id in sorted(plan.jobs.keys() - plan.reasons.keys() - stale):
        kept |= plan.records[job_id].notes.get(revisions.NOTE, {})
    return kept


def read_plan(overrides: Mapping[str, Any] | None = None) -> Plan:
    """Return the plan of the study in this folder, without running anything."""
    from snakemake.api import SnakemakeApi
    from snakemake.settings.types import ConfigSettings, OutputSettings, ResourceSettings

    with SnakemakeApi(OutputSettings(dryrun=True)) as api:
        resources = ResourceSettings(cores=1)
        config = ConfigSettings(config=dict(overrides or {}))
        try:
            workflow = api.workflow(resources, config, snakefile=TEMPLATE / "Snakefile")._workflow
        except SystemExit as error:  # undo `_without_traceback`
            raise error.__cause__ or error from None
    plan: Plan = workflow.globals["launcher"].plan
    if "SNAKEMAKE_PROFILE" not in os.environ:  # by which `dvc repro` sends its jobs to a cluster
        check_models(plan, plan.reasons, runs_here=True)
    return plan
