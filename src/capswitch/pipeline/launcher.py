"""All that the Snakefile asks of capswitch, from reading params.yaml to the closing table."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from capswitch.config.base_model import require_memory
from capswitch.config.loading import PARAMS, load_params, validate
from capswitch.config.locations import user_path
from capswitch.core import locks
from capswitch.core.errors import CapswitchError, explain_os_error
from capswitch.core.files import read_document, write_document
from capswitch.core.gpus import probe_device
from capswitch.core.machine import output_of
from capswitch.pipeline.plan import NOTES, Plan
from capswitch.pipeline.pretrained_models import model_faults, revisions_of_base
from capswitch.pipeline.resources import Resources
from capswitch.pipeline.sources import Sources, base_place, survey
from capswitch.pipeline.study import Study
from capswitch.pipeline.template import TEMPLATE
from capswitch.provenance import backups
from capswitch.provenance.job_spec import SPECS, JobSpec
from capswitch.provenance.publishing import withdraw
from capswitch.stages import CONCLUSIONS
from capswitch.stages.shared import revisions
from capswitch.stages.shared.outputs import REPORT, TABLE
from capswitch.stages.shared.task import RESULTS, SCRATCH, Context, Job
from capswitch.tracking.tracker import Tracker

# With exec, a signal for the job reaches Python, which then saves its state.
WORKER = f"exec {shlex.quote(sys.executable)} -m capswitch.provenance.worker"
WORKFLOW_LOCK = SCRATCH / "locks" / "workflow"
_SNAPSHOT = SPECS / "study"  # for a cluster's nodes, each of which reads the Snakefile again
_TRACKED_STAGES = {"ce", "rl", "score_val", "dial", "compare", "summary", "report"}


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except CapswitchError as error:
        raise SystemExit(f"Error: {error}") from error
    except OSError as error:
        raise SystemExit(f"Error: {explain_os_error(error)}") from error


class Launcher:
    """`workflow` is Snakemake's own object."""

    @_without_traceback()
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.workflow, self.working = workflow, set[str]()
        self.ours: set[str] = set()  # the names of our rules
        self.tracker: Tracker | None = None
        self.alarm = ""  # said before the first job, and again after the last
        if not workflow.is_main_process and _SNAPSHOT.exists():
            stored = read_document(_SNAPSHOT, "study")
            params = validate(stored["params"], PARAMS)
            sources, self.context = Sources(**stored["sources"]), Context(**stored["context"])
        else:
            params = load_params(overrides=config)
            sources, self.context = survey(params)
        self.study = Study(params, sources)
        self.resources = Resources(workflow, self.study, self.context)
        self.plan: Plan | None = None

    @_without_traceback()
    def read_rules(self, targets: Iterable[str]) -> None:
        """Find every fault that can be known before a job starts, and say what will be replaced."""
        if self.workflow.is_main_process:
            if not locks.is_held(WORKFLOW_LOCK):
                for folder in (SPECS, NOTES):
                    shutil.rmtree(folder, ignore_errors=True)
            self.plan = Plan(self.study, self.context, self.workflow.get_rule)
            self.plan.add_makers(targets)
            self.plan.digests.save()
            for notice in self.plan.notices(all_reasons=self.workflow.output_settings.dryrun):
                print(notice, file=sys.stderr)
            self.check_models(self.plan.reasons, runs_here=False)
            if self.plan.due and not self.workflow.non_local_exec:
                self._check_gpu()
            if any(job.startswith("score_val/") for job in self.plan.due):
                self._check_chair(self.plan.jobs[f"score_val/{self.study.runs[0]}"])
            backups.renew(self.plan.jobs.keys() - set(self.plan.due))

    def check_models(self, jobs: Iterable[str], *, runs_here: bool) -> None:
        """Refuse a pretrained model that these jobs load, and that cannot be had.

        This machine's network and memory count only if the jobs are known to run here. While
        it reads the rules, Snakemake does not yet say whether they go to a cluster.
        """
        assert self.plan
        working = set(jobs) - self.plan.pinned
        faults = model_faults(self.study.params, working)
        if refusals := [fault.message for fault in faults if fault.is_certain or runs_here]:
            raise CapswitchError("\n".join(refusals))
        for fault in faults:
            notice = f"The model of {fault.key} cannot be downloaded here now, and jobs need it."
            print(notice, file=sys.stderr)
        if runs_here and "image_tokens" in working:
            require_memory(base_place(self.study.params), self.context.device)

    def _check_chair(self, scoring: Job) -> None:
        """Its files and its bounds would otherwise stop the study only after the training."""
        evaluate, select = self.study.params.evaluate, self.study.params.select
        if "chair" in evaluate.metrics and evaluate.synonyms:
            from capswitch.metrics.objects import Synonyms

            Synonyms.read(Path(str(user_path(evaluate.synonyms))))
        if select.max_chair_rise is not None or select.reranked_chair_rise is not None:
            for reason in self.context.missing_metrics(scoring, ["chair"]).values():
                raise CapswitchError(f"select bounds chair_i, but {reason}")

    def _check_gpu(self) -> None:
        if warning := probe_device(self.context.device)[1]:
            if self.context.device != "auto":
                raise CapswitchError(warning)
            self.alarm = "\n".join(["", "!" * 79, f"Warning: {warning}", "!" * 79, ""])
            print(self.alarm, file=sys.stderr)

    def if_stale(self, stage: str) -> Callable[[Any], list[str]]:
        """An input function: nothing for a current folder, and a new note for any other."""

        self.ours.add(stage)

        def note(wildcards: Any) -> list[str]:
            if self.plan and self.plan.is_reading:
                return []
            self._skip_backups()
            with _without_traceback():
                return (
                    self.plan.tell_snakemake(self.plan.job(stage, dict(wildcards)))
                    if self.plan
                    else []
                )

        return note

    def pinned_runs(self, _wildcards: Any) -> list[str]:
        return self.plan.pinned_runs() if self.plan else []

    def record_beside(self, wildcards: Any) -> str:
        """For the rule `result_file`, which gives way to any rule that names the same file."""
        for rule in self.workflow.rules:
            self.workflow.ruleorder(rule.name, "result_file")
        return f"{RESULTS}/{wildcards.job}/record.json"

    def _skip_backups(self) -> None:
        """Snakemake copies each update() output aside, and back after a failure.

        Ours are replaced whole or not at all, and a copy of COCO's features would take 35 GB.
        """
        store = self.workflow.persistence
        if "backup_output" in vars(store):
            return

        def is_ours(path: Path) -> bool:
            jobs = self.workflow.dag.jobs
            return any(job.name in self.ours and str(path) in job.output for job in jobs)

        with suppress(AttributeError):
            back_up, restore = store.backup_output, store.restore_output
            store.backup_output = lambda path: is_ours(path) or back_up(path)
            store.restore_output = lambda path: path.exists() if is_ours(path) else restore(path)

    @_without_traceback()
    def start(self) -> None:
        """Snakemake calls this only when there is work to do."""
        plan, dag = self.plan, self.workflow.dag
        assert plan
        self.lock = locks.acquire(WORKFLOW_LOCK, wait=False)
        if self.lock is None:
            raise CapswitchError("another run is working in this folder. Wait for it, or stop it.")
        ours = (job for job in dag.needrun_jobs() if job.name in self.ours)
        due = {plan.job(job.name, job.wildcards_dict).id: dag.reason(job).forced for job in ours}
        # Other due jobs only follow these, and keep their outputs if their inputs stay the same.
        stale = {job for job, is_forced in due.items() if is_forced or job in plan.reasons}
        if not self.workflow.non_local_exec and not self.workflow.touch:
            self.check_models(stale, runs_here=True)
        revisions.start_run(_kept_revisions(plan, stale) | revisions_of_base(self.study.params))
        context = replace(self.context, commit=output_of("git", "rev-parse", "HEAD"))
        for job in plan.jobs.values():
            own = replace(context, threads=context.threads_of(job.id))
            JobSpec(job, own, job.id in plan.pinned, due.get(job.id, False)).write()
        snapshot = {"sources": asdict(self.study.sources), "context": asdict(context)}
        write_document(_SNAPSHOT, "study", snapshot | {"params": self.study.params.model_dump()})
        working = due.keys() - plan.pinned
        self.working = {plan.jobs[job].stage for job in working}
        if not self.workflow.touch:
            _withdraw_conclusions(plan, working)
        if self.study.params.tracking.enabled and self.working & _TRACKED_STAGES:
            self.tracker = Tracker(self.study.params)

    def finish(self) -> None:
        if self.tracker:
            self.tracker.stop()
        if self.working.intersection(CONCLUSIONS) and (RESULTS / "summary.csv").exists():
            print(closing_words(self.study.params.tracking.enabled))
        print(self.alarm, end="", file=sys.stderr)


def _kept_revisions(plan: Plan, stale: set[str]) -> dict[str, str]:
    """Return the revisions behind the results that stay, so that new ones compare with them."""
    kept: dict[str, str] = {}
    for job in sorted(plan.jobs.keys() - plan.reasons.keys() - stale):
        kept |= plan.records[job].notes.get(revisions.NOTE, {})
    return kept


def _withdraw_conclusions(plan: Plan, working: set[str]) -> None:
    """If this run fails, no old table or report may pass for its own."""
    affected = set(working)
    for job in plan.jobs.values():
        affected |= {job.id} if affected.intersection(job.needs) else set()
    for stage in CONCLUSIONS:
        if (stage if stage in plan.jobs else "summary") in affected:
            withdraw(RESULTS / stage)
            (RESULTS / f"{stage}.csv").unlink(missing_ok=True)


def read_plan(overrides: Mapping[str, Any] | None = None) -> Plan:
    """Of the study in this folder, without running anything."""
    from snakemake.api import SnakemakeApi
    from snakemake.settings.types import ConfigSettings, OutputSettings, ResourceSettings

    with SnakemakeApi(OutputSettings(dryrun=True)) as api:
        settings = ResourceSettings(cores=1), ConfigSettings(config=dict(overrides or {}))
        try:
            workflow = api.workflow(*settings, snakefile=TEMPLATE / "Snakefile")._workflow
        except SystemExit as leaving:
            raise leaving.__cause__ or leaving from None
    launcher = workflow.globals["launcher"]
    plan: Plan = launcher.plan
    if "SNAKEMAKE_PROFILE" not in os.environ:  # by which `dvc repro` sends its jobs to a cluster
        launcher.check_models(plan.reasons, runs_here=True)
    return plan


def closing_words(tracked: bool) -> str:
    table = (RESULTS / "summary" / TABLE).read_text()
    runs = json.loads((RESULTS / "summary" / "metrics.json").read_bytes())
    exported = [folder for run in runs if (folder := RESULTS / "export" / run).is_dir()]
    lines = [
        f"\nTest split, each method's cell chosen on validation:\n\n{table}",
        f"Every combination: {RESULTS / 'summary.csv'}",
        f"Test captions:     {RESULTS / 'decode_test'}",
        *(f"Caption a picture: capswitch caption {model} FILE" for model in exported[:1]),
    ]
    if REPORT.exists():
        lines.insert(1, f"The report:        {REPORT}")
    if tracked:
        server = "MLFLOW_TRACKING_URI" in os.environ
        lines.append(f"Compare runs:      {'on your MLflow server' if server else 'mlflow ui'}")
    return "\n".join(lines)
