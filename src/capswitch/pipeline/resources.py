"""What a rule asks of the machine or the cluster."""

from collections.abc import Callable
from typing import Any

from capswitch.core.machine import cpu_count, gpu_count
from capswitch.pipeline.sources import COCO_IMAGES
from capswitch.pipeline.study import Study
from capswitch.stages.shared.task import Context

_LEAST_MINUTES = 15
_LEAST_GIGABYTES = 4


class Resources:
    def __init__(self, workflow: Any, study: Study, context: Context) -> None:
        self.workflow, self.study, self.context = workflow, study, context
        self.gpus = gpu_count(context.device)
        # --cores may promise more than the machine has.
        for name, count in {"local_cpus": cpu_count(), "local_gpus": self.gpus}.items():
            if name not in workflow.global_resources:
                workflow.register_resource(name, count)

    def _is_local(self) -> bool:
        return bool(self.workflow.is_main_process and not self.workflow.non_local_exec)

    def __call__(
        self,
        gigabytes: int,
        hours: int,
        *,
        times: float | Callable[[Any], float] = 1,
        processes: int = 1,
        computes: bool = True,
    ) -> dict[str, Any]:
        """From our estimates for the `coco` preset on one GPU, scaled by the number of images.

        `times` scales the hours again, as for epochs. A job that `computes` takes the study's
        device.
        """
        params, share = self.study.params, self.study.sources.images / COCO_IMAGES
        # Large models need their memory and time however few the images are.
        large = params.base or "spice" in params.evaluate.metrics
        memory = _LEAST_GIGABYTES + (gigabytes - _LEAST_GIGABYTES) * (1 if large else share)
        memory = max(memory, min(gigabytes, _LEAST_GIGABYTES))

        def minutes(wildcards: Any, attempt: int) -> int:
            scale = share * (times(wildcards) if callable(times) else times)
            wanted = 60 * hours * (max(scale, 0.25) if large else scale)
            # A job that ran out of time asks for more, up to the estimate for COCO.
            return round(min(attempt * (wanted + _LEAST_MINUTES), max(wanted, 60 * hours)))

        def gpus(_: Any) -> int | None:
            """A cluster's login node has no GPU to find, so there `auto` asks for one."""
            wanted = self.gpus if self._is_local() else self.context.device != "cpu"
            return processes if wanted and computes else None

        return {
            "mem_mb": 1000 * round(min(memory, gigabytes * max(1, share))),
            "runtime": minutes,
            "nodes": 1,  # SLURM could otherwise spread a job's GPUs over several
            "gpu": gpus,
            "local_gpus": lambda _: min(processes, self.gpus) * computes * self._is_local(),
            "local_cpus": lambda _, threads: min(threads, cpu_count()) * self._is_local(),
        }
