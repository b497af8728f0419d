"""All that the Snakefile asks of capswitch."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from capswitch.errors import CapswitchError, explain_os_error
from capswitch.files import write_text
from capswitch.pipeline import locks
from capswitch.pipeline.job import RESULTS, SCRATCH
from capswitch.pipeline.machine import cpu_count, gpu_count, output_of
from capswitch.pipeline.orders import ORDERS, Order
from capswitch.pipeline.params import load_params
from capswitch.pipeline.plan import Plan
from capswitch.pipeline.results import closing_words
from capswitch.pipeline.tracker import Tracker

_TRACKED_STAGES = {"ce", "rl", "score_val", "dial", "compare", "summary", "report"}


class Bridge:
    """`workflow` is Snakemake's own object. On a cluster, each node reads the Snakefile again."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.workflow = workflow
        self.tracker: Tracker | None = None
        try:
            orders = self._plan(config) if workflow.is_main_process else Order.read_all()
        except CapswitchError as error:
            sys.exit(f"Error: {error}")
        except OSError as error:
            sys.exit(f"Error: {explain_os_error(error)}")
        self.orders = {order.job.fingerprint: order for order in orders}
        self.stamps = {order.job.id: str(order.job.stamp) for order in orders}
        self.context = orders[0].context
        self.local_gpus = gpu_count(self.context.device)
        # --cores may promise more than the machine has.
        limits = {"local_cpus": cpu_count(), "local_gpus": self.local_gpus}
        for name, count in limits.items():
            if name not in workflow.global_resources:
                workflow.register_resource(name, count)

    def _plan(self, config: Mapping[str, Any]) -> list[Order]:
        self.plan = plan = Plan(load_params(overrides=config))
        plan.sync_stamps()
        for notice in plan.notices():
            print(notice, file=sys.stderr)
        return [
            Order(job, plan.context, kept=job.id in plan.kept, forced=job.id in plan.fillable)
            for job in plan.jobs.values()
        ]

    def inputs(self, wildcards: Any) -> list[str]:
        order = self.orders[wildcards.fingerprint]
        needs = () if order.kept else order.job.needs.values()
        return list(dict.fromkeys(self.stamps[need.job] for need in needs))

    def table_inputs(self, _wildcards: Any) -> list[str]:
        """Snakemake makes no missing input for a file that exists, so show it a newer one."""
        if "summary" in self.plan.current:
            return [self.stamps["summary"]]
        write_text(SCRATCH / "now", "")
        return [self.stamps["summary"], str(SCRATCH / "now")]

    def _is_local(self) -> bool:
        return bool(self.workflow.is_main_process and not self.workflow.non_local_exec)

    def _processes(self, wildcards: Any) -> int:
        order = self.orders.get(wildcards.get("fingerprint"))
        return self.context.processes_of(order.job) if order else 1

    def threads(self, wildcards: Any) -> int:
        return self.context.threads * self._processes(wildcards)

    def cpu_claim(self, wildcards: Any) -> int:
        return min(self.threads(wildcards), cpu_count()) if self._is_local() else 0

    def one_cpu_claim(self, _wildcards: Any) -> int:
        return int(self._is_local())

    def gpu_claim(self, wildcards: Any) -> int:
        return min(self._processes(wildcards), self.local_gpus) if self._is_local() else 0

    def gpu_request(self, wildcards: Any) -> int | None:
        """A cluster's login node has no GPU to find, so there `auto` asks for one."""
        wanted = self.local_gpus if self._is_local() else self.context.device != "cpu"
        return self._processes(wildcards) if wanted else None

    def start(self) -> None:
        """Snakemake calls this only when there is work to do."""
        try:
            self.lock = locks.acquire(SCRATCH / "locks" / "workflow", wait=False)
            if self.lock is None:
                sys.exit("Error: another run is working in this folder. Wait for it, or stop it.")
            due = self._hand_out_orders()
        except OSError as error:
            sys.exit(f"Error: {explain_os_error(error)}")
        working = [order.job for order in due if not order.kept]
        stages = {job.stage for job in working}
        self.table_is_due = bool(stages & {"summary", "report"})
        if not self.workflow.touch:
            self._withdraw_conclusions({job.id for job in working})
        if self.plan.params.tracking.enabled and stages & _TRACKED_STAGES:
            self.tracker = Tracker(self.plan.params.tracking.experiment)

    def _withdraw_conclusions(self, working: set[str]) -> None:
        """If this run fails, no old table or report may pass for its own."""
        for stage in ("summary", "report"):
            job = self.plan.jobs.get(stage) or self.plan.jobs["summary"]
            if working & self.plan.with_ancestors(job).keys():
                shutil.rmtree(RESULTS / stage, ignore_errors=True)
                if stage == "summary":
                    (RESULTS / "summary.csv").unlink(missing_ok=True)
                else:
                    (RESULTS / stage).mkdir(parents=True)  # DVC expects every output

    def _hand_out_orders(self) -> list[Order]:
        """Write an order for every job, and return those that are about to run."""
        dag = self.workflow.dag
        due = [job for job in dag.needrun_jobs() if job.wildcards.get("fingerprint")]
        forced = {job.wildcards.fingerprint for job in due if dag.reason(job).forced}
        context = replace(self.context, commit=output_of("git", "rev-parse", "HEAD"))
        shutil.rmtree(ORDERS, ignore_errors=True)
        for fingerprint, order in self.orders.items():
            replace(order, context=context, forced=order.forced or fingerprint in forced).write()
        return [self.orders[job.wildcards.fingerprint] for job in due]

    def finish(self) -> None:
        if self.tracker:
            self.tracker.stop()
        if self.table_is_due and (RESULTS / "summary.csv").exists():
            print(closing_words(self.plan.params.tracking.enabled))
