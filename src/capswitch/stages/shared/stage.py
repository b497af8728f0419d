"""What a stage's file declares, and how the pipeline calls it.

Every stage has:

    VERSION                      Rises when the same inputs and parameters give other results, and
                                 only then. None for a cheap stage that follows any change of code.
    Params                       The keys that it reads, and so those that make it stale.
    select(study, **wildcards)   Returns the Params of one job.
    run(params, task)            Reads the task's inputs, and writes to `task.out`.

A stage may have:

    components(params, lineage)  Returns the components whose code it runs. Their versions count.
    other_versions(lineage)      Returns further versions that count, by name.
    COSTLY = True                The user is told before its work is discarded.
    ISOLATED = True              It loads plug-ins only if it runs one, as a costly stage does.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import signature
from types import ModuleType
from typing import Any

from capswitch.core.run_id import RunId
from capswitch.data.corpus import Corpus
from capswitch.data.lengths import has_auto_limit, with_limits
from capswitch.stages.shared.components import Components
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import HUMAN, Job, Task


@dataclass(frozen=True)
class Stage:
    module: ModuleType

    @property
    def version(self) -> int | None:
        version: int | None = self.module.VERSION
        return version

    @property
    def is_costly(self) -> bool:
        return getattr(self.module, "COSTLY", False)

    @property
    def is_isolated(self) -> bool:
        """Loading a plug-in can change PyTorch's global settings, and with them the weights."""
        return self.is_costly or getattr(self.module, "ISOLATED", False)

    @property
    def keys(self) -> list[str]:
        """The names under its rule's `params:`."""
        return list(self.module.Params.model_fields)

    @property
    def wildcards(self) -> list[str]:
        """The wildcards that tell its jobs apart. A stage with one job has none."""
        return list(signature(self.module.select).parameters)[1:]

    def select(self, study: Study, wildcards: Mapping[str, str]) -> dict[str, Any]:
        """Return the parameters of the job with these wildcards, as its record will hold them."""
        arguments: dict[str, Any] = {name: wildcards[name] for name in self.wildcards}
        if run := arguments.get("run"):
            arguments["run"] = None if run == HUMAN else RunId.parse(run)
        if arguments.get("run"):
            study = study.for_model(arguments["run"].model)
        return dict(self.module.select(study, **arguments).model_dump())

    def components(self, job: Job) -> Components:
        """Return the components whose code the job runs, under keys such as 'metric cider'."""
        if not hasattr(self.module, "components"):
            return {}
        params = self.module.Params.model_validate(job.params)
        return dict(self.module.components(params, job.lineage))

    def other_versions(self, job: Job) -> dict[str, int]:
        if not hasattr(self.module, "other_versions"):
            return {}
        return dict(self.module.other_versions(job.lineage))

    def params(self, task: Task) -> Any:
        """Return the task's `Params`, with a number for each limit that is `auto`."""
        values = task.job.params
        if has_auto_limit(values):
            values = with_limits(values, Corpus.load(task.file("corpus")))
        return self.module.Params.model_validate(values)

    def run(self, task: Task) -> None:
        self.module.run(self.params(task), task)
