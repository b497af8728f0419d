"""What a rule asks of the machine or the cluster."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from capswitch.config.chat_size import ChatSize
from capswitch.core.machine import cpu_count, gpu_count
from capswitch.pipeline.sources import COCO_IMAGES, base_place
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Context

_LEAST_MINUTES = 15
_LEAST_GIGABYTES = 4
_LEAST_SCALE_OF_LARGE_MODELS = 0.25


class Resources:
    """The rules' `sized`: scales estimates for COCO on one GPU to this study."""

    def __init__(self, workflow: Any, study: Study, context: Context) -> None:
        self.workflow = workflow
        self.study = study
        self.context = context
        self.gpus = gpu_count(context.device)
        self.share_of_coco = study.sources.images / COCO_IMAGES
        # These need their memory and time however few the images are.
        self.has_large_models = bool(study.params.base) or "spice" in study.params.evaluate.metrics
        # --cores may promise more than the machine has.
        for name, count in {"local_cpus": cpu_count(), "local_gpus": self.gpus}.items():
            if name not in workflow.global_resources:
                workflow.register_resource(name, count)

    def __call__(
        self,
        gigabytes: int,
        hours: int,
        *,
        time_factor: float | Callable[[Any], float] = 1,
        processes: int = 1,
        uses_device: bool = True,
    ) -> dict[str, Any]:
        """Return a rule's `resources:`, from the memory and time that it takes for COCO.

        `time_factor` scales the hours again, as for epochs. With `uses_device`, a job takes the
        study's device. Snakemake calls the functions for each job, once it knows where jobs run.
        """

        def runtime(wildcards: Any, attempt: int) -> int:
            return self._minutes(
                hours, time_factor(wildcards) if callable(time_factor) else time_factor, attempt
            )

        def mem_mb(_wildcards: Any) -> int:
            for_chat_model = self._chat_gigabytes if uses_device else 0
            return 1000 * (self._gigabytes(gigabytes) + for_chat_model)

        def gpu(_wildcards: Any) -> int | None:
            # A cluster's login node has no GPU to find, so there `auto` asks for one.
            uses_gpu = self.gpus > 0 if self._is_local() else self.context.device != "cpu"
            return processes if uses_gpu and uses_device else None

        def local_gpus(_wildcards: Any) -> int:
            return min(processes, self.gpus) if uses_device and self._is_local() else 0

        def local_cpus(_wildcards: Any, threads: int) -> int:
            return min(threads, cpu_count()) if self._is_local() else 0

        return {
            "mem_mb": mem_mb,
            "runtime": runtime,
            "nodes": 1,  # SLURM could otherwise spread a job's GPUs over several
            "gpu": gpu,
            "local_gpus": local_gpus,
            "local_cpus": local_cpus,
        }

    @cached_property
    def _chat_gigabytes(self) -> int:
        """The memory of the study's chat model, which passes through the host's on its way."""
        if not self.study.sources.is_chat:
            return 0
        params = self.study.params
        in_float32 = params.precision != "auto" or self.context.device == "cpu"
        size = ChatSize.of(base_place(params))
        return math.ceil(size.peak_bytes(params.classifier_gigabytes, in_float32=in_float32) / 1e9)

    def _is_local(self) -> bool:
        """Return whether this process starts the jobs on its own machine."""
        return bool(self.workflow.is_main_process and not self.workflow.non_local_exec)

    def _gigabytes(self, for_coco: int) -> int:
        """Return the memory to ask for: a fixed part, and one that grows with the images."""
        scale = 1 if self.has_large_models else self.share_of_coco
        scaled = _LEAST_GIGABYTES + (for_coco - _LEAST_GIGABYTES) * scale
        least = min(for_coco, _LEAST_GIGABYTES)
        most = for_coco * max(1, self.share_of_coco)
        return round(min(max(scaled, least), most))

    def _minutes(self, hours_for_coco: int, time_factor: float, attempt: int) -> int:
        """Return the time to ask for. Each new attempt gets more, up to the estimate for COCO."""
        scale = self.share_of_coco * time_factor
        if self.has_large_models:
            scale = max(scale, _LEAST_SCALE_OF_LARGE_MODELS)
        estimate = 60 * hours_for_coco * scale
        most = max(estimate, 60 * hours_for_coco)
        return round(min(attempt * (estimate + _LEAST_MINUTES), most))
