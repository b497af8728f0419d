"""Holds a study's jobs as they are added: what each reads, which code it uses, what it follows."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from capswitch.errors import CapswitchError
from capswitch.pipeline.digests import Digests
from capswitch.pipeline.job import Context, Job, Need, flatten
from capswitch.pipeline.locations import user_path
from capswitch.pipeline.schema import Params
from capswitch.pipeline.source_code import code_digests

Input = Job | tuple[Job, str]  # a job's outputs, or one of them


class Graph:
    """`settle` may put an earlier version of a job in its place, as pinning does."""

    def __init__(
        self, params: Params, context: Context, digests: Digests, settle: Callable[[Job], Job]
    ) -> None:
        self.params, self.context, self.digests, self.settle = params, context, digests, settle
        self.jobs: dict[str, Job] = {}  # each after all that it needs
        self.precision = {"precision": params.precision}
        self.words = {"vocabulary": {"max_words": params.vocabulary.max_words}}

    def add(
        self,
        stage: str,
        step: str,
        params: Mapping[str, Any],
        inputs: Mapping[str, Input],
        *,
        uses: Iterable[str] = (),
        name: str = "",
        copies: Iterable[str] = (),
    ) -> Job:
        needs: dict[str, Need] = {}
        lineage: dict[str, Any] = {}
        for role, given in inputs.items():
            before, only = given if isinstance(given, tuple) else (given, None)
            needs[role] = Need(before.id, before.fingerprint, only)
            lineage |= before.lineage
        entries = [f"capswitch.pipeline.steps.{step}", *uses]
        code = code_digests(entries)
        lineage |= flatten(params)
        job = Job(stage, name, entries, dict(params), code, needs, lineage, list(copies))
        self.jobs[job.id] = self.settle(job)
        return self.jobs[job.id]

    def by_content(self, text: str, required_by: str = "") -> str:
        """A file or folder of the user's counts by its digest. Any other name stays as it is."""
        path = Path(str(user_path(text)))
        if not path.exists():
            if required_by:
                raise CapswitchError(f"{path} does not exist. Correct {required_by}.")
            return text
        name = f"{'folder' if path.is_dir() else 'file'}:{self.digests.of(path)}"
        self.context.places[name] = str(path)
        return name

    def of_stages(self, *stages: str) -> dict[str, Job]:
        """Those stages' jobs, by their ids."""
        return {job.id: job for job in self.jobs.values() if job.stage in stages}
