"""Whether a job's folder is current. That follows from its record, and from no graph."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from capswitch.config.loading import flatten, values_when_absent
from capswitch.core.digests import Digests, digest_of, file_digest
from capswitch.core.errors import some
from capswitch.core.plugins import plugin_components
from capswitch.core.registry import (
    METRICS,
    PACKAGE,
    Component,
)
from capswitch.provenance import migration, user_files
from capswitch.provenance.records import InputDigests, Record
from capswitch.stages import CONCLUSIONS, STAGES
from capswitch.stages.shared.task import Context, Job

ATTEMPT = ".attempt.json"  # the record of a folder that is unfinished
CHANGED_USER_FILES = "Changed among the files that your code reads"


@cache
def code_digest() -> str:
    """Return a digest of all capswitch. Only the summary and the report run again for it."""
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.glob("report/templates/*")]
    return digest_of({str(file.relative_to(PACKAGE)): file_digest(file) for file in files})


def components_of(job: Job) -> dict[str, Component]:
    """Return the components whose code the job runs, under keys such as 'metric cider'."""
    return STAGES[job.stage].components(job)


def runs_plugin(job: Job) -> bool:
    """Return whether the job runs a plug-in's code. This needs no plug-in to be loaded."""
    return any(str(version).startswith("file:") for version in job.versions.values())


def code_files(job: Job, context: Context) -> user_files.CodeFiles:
    """Return the user's Python files that the job runs, by what each is to it."""
    components = components_of(job) if runs_plugin(job) else {}
    files = {
        key: Path(component.plugin_file)
        for key, component in components.items()
        if component.plugin_file
    }
    retriever = job.params.get("evaluate", {}).get("retriever")
    if retriever in context.places:
        files["retriever"] = Path(context.places[retriever])
    return files


def changed_user_files(record: Record, job: Job, context: Context, digests: Digests) -> list[str]:
    """Return the files that the record's plug-ins or retriever read, and that differ now."""
    return user_files.changed(record.user_files, code_files(job, context), digests)


def with_present_plugin_versions(before: Job, now: Job) -> Job:
    """Return `before`, with today's version for each plug-in that only was digested otherwise."""
    renamed = {(component.former_version, component.version) for component in plugin_components()}
    unchanged = {
        key: version
        for key, version in now.versions.items()
        if (before.versions.get(key), version) in renamed
    }
    return replace(before, versions=before.versions | unchanged)


def versions_of(job: Job) -> dict[str, int | str]:
    """Return the versions of the job's stage and of all that it runs, by name."""
    stage = STAGES[job.stage]
    if stage.version is None:
        return {"capswitch": code_digest()}
    versions = {key: component.version for key, component in stage.components(job).items()}
    return {f"stage {job.stage}": stage.version, **versions, **stage.other_versions(job)}


def changed_versions(before: Job, now: Job) -> list[str]:
    """Return a phrase for each version that differs. One that `before` does not name was 1."""
    changed = [key for key in now.versions if before.versions.get(key, 1) != now.versions[key]]
    if now.stage in CONCLUSIONS:
        return changed
    return [f"the version of {key}" for key in changed]


def changed_values(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return what differs, by dotted key. One that an earlier capswitch lacked had its default."""
    old = dict(before)
    sections = {key.partition(".")[0] for key in before}
    if added := [key for key in now if key not in old and key.partition(".")[0] in sections]:
        defaults = values_when_absent()
        old |= {key: defaults[key] for key in added if key in defaults}
    return [
        f"{key} from {old.get(key, 'nothing')} to {now.get(key, 'nothing')}"
        for key in {**now, **old}
        if (key in old, old.get(key)) != (key in now, now.get(key))
    ]


def changed_inputs(record: Record, read: InputDigests) -> list[str]:
    """Return the inputs that are missing, or are not what the record's job read."""
    paths = {**read, **record.read}
    return [path for path in paths if read.get(path) is None or read[path] != record.read.get(path)]


def changes(record: Record, job: Job, read: InputDigests) -> list[str]:
    """Return how the job differs from its record: in parameters or versions, then in inputs."""
    values = changed_values(flatten(record.job.params), flatten(job.params))
    versions = changed_versions(with_present_plugin_versions(record.job, job), job)
    causes = (versions or values) if job.stage in CONCLUSIONS else (values or versions)
    return [*causes, *changed_inputs(record, read)]


def newly_computable(record: Record, context: Context) -> list[str]:
    """Return the metrics that the record's job left empty, and that can be computed here."""
    empty = (METRICS[name] for name in record.notes.get("unavailable", ()) if name in METRICS)
    candidates = [metric.name for metric in empty if metric.slow or metric.reads]
    blocked = context.missing_metrics(record.job, candidates) if candidates else {}
    return [name for name in candidates if name not in blocked]


def why_stale(
    record: Record | None,
    job: Job,
    read: InputDigests,
    context: Context,
    digests: Digests,
    *,
    pinned: bool = False,
) -> str | None:
    """Return why the job must run, or None if its folder is current."""
    if record is None:
        return "Not made yet"
    for kind, names in _checks(record, job, read, context, digests, pinned):
        if names:
            return f"{kind}: {some(names, 3)}"
    return None


def _checks(
    record: Record, job: Job, read: InputDigests, context: Context, digests: Digests, pinned: bool
) -> Iterator[tuple[str, list[Any]]]:
    """Yield each kind of staleness with its cases, lazily, as the later checks hash files."""
    yield "Changed", changes(record, job, read)
    if not pinned:
        yield CHANGED_USER_FILES, changed_user_files(record, job, context, digests)
    yield "Missing", record.missing()
    yield "Altered", record.altered(digests)
    yield "Can be computed now", newly_computable(record, context)


def attempt_at(job: Job, read: InputDigests) -> Path | None:
    """Return the folder of the job's latest unfinished work from these inputs, if there is one."""
    return next(attempts_at(job, read), None)


def attempts_at(job: Job, read: InputDigests) -> Iterator[Path]:
    """Yield the unfinished work of this very job, from these very inputs, latest first.

    There are several only if a file that the user's code reads has changed between them.
    """
    for folder in sorted(job.unfinished.glob("*-*"), reverse=True):
        attempt = Record.find(folder, ATTEMPT)
        if attempt is None and (values := migration.attempt(folder, job, read)):
            attempt = Record.from_dict(values)
        if attempt and not changes(attempt, job, read):
            yield folder
