"""Whether a job's folder is current. That follows from its record, and from no graph."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from capswitch.config.loading import default_values, flatten
from capswitch.core.digests import Digests, digest_of, file_digest
from capswitch.core.errors import some
from capswitch.core.registry import (
    ARCHITECTURES,
    CLASSIFIER_LOSSES,
    DECODERS,
    METRICS,
    OBJECTIVES,
    PACKAGE,
    SAMPLERS,
    Component,
    bodies_of,
)
from capswitch.provenance import migration
from capswitch.provenance.records import Read, Record
from capswitch.stages import CONCLUSIONS, READERS_VERSION, VERSIONS
from capswitch.stages.shared.task import Context, Job

ATTEMPT = ".attempt.json"  # the record of a folder that is unfinished


@cache
def code_digest() -> str:
    """Of all capswitch. Only the summary and the report run again for it."""
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.glob("report/templates/*")]
    return digest_of({str(file.relative_to(PACKAGE)): file_digest(file) for file in files})


def components_of(job: Job) -> dict[str, Component]:
    """Those whose code the job runs, under keys such as 'metric cider'."""
    params, own = flatten(job.params), job.params.get("model")
    model = own if own and not job.stage.startswith("score_") else None
    decodes_tuned = "classifiers" in job.inputs or job.stage == "export"
    used = [
        (bodies_of(str(model)), [model]),
        (ARCHITECTURES, job.params.get("architectures", ())),  # a method may have its own
        (CLASSIFIER_LOSSES, (job.lineage if decodes_tuned else params).get("finetune.methods", ())),
        (DECODERS, [params.get("decode.decoder")]),
        (OBJECTIVES, [params.get("retrain.method")]),
        (OBJECTIVES, [n for n in [params.get("compare.method")] if n and OBJECTIVES[n].sampling]),
        (SAMPLERS, [params.get("compare.sampler")]),
        (METRICS, [*params.get("evaluate.metrics", ()), *params.get("curve_metrics", ())]),
    ]
    return {f"{among.kind} {n}": among[n] for among, names in used for n in names if n}


def versions_of(job: Job) -> dict[str, int | str]:
    if job.stage in CONCLUSIONS:
        return {"capswitch": code_digest()}
    used = {key: component.version for key, component in components_of(job).items()}
    if job.stage == "corpus" and "data.content" in job.lineage:
        used["the readers"] = READERS_VERSION
    return {f"stage {job.stage}": VERSIONS[job.stage], **used}


def changed_versions(before: Job, now: Job) -> list[str]:
    changed = (key for key in now.versions if before.versions.get(key, 1) != now.versions[key])
    return [key if now.stage in CONCLUSIONS else f"the version of {key}" for key in changed]


def changed_values(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Of dotted keys. One that an earlier capswitch lacked had its default then."""
    old, sections = dict(before), {key.partition(".")[0] for key in before}
    if added := [key for key in now if key not in old and key.partition(".")[0] in sections]:
        defaults = flatten(default_values())
        old |= {key: defaults[key] for key in added if key in defaults}
    return [
        f"{key} from {old.get(key, 'nothing')} to {now.get(key, 'nothing')}"
        for key in {**now, **old}
        if (key in old, old.get(key)) != (key in now, now.get(key))
    ]


def changed_inputs(record: Record, read: Read) -> list[str]:
    paths = {**read, **record.read}
    return [path for path in paths if read.get(path) is None or read[path] != record.read.get(path)]


def changes(record: Record, job: Job, read: Read) -> list[str]:
    """What the job would do otherwise than its record says."""
    values = changed_values(flatten(record.job.params), flatten(job.params))
    versions = changed_versions(record.job, job)
    own = versions or values if job.stage in CONCLUSIONS else values or versions
    return [*own, *changed_inputs(record, read)]


def newly_computable(record: Record, context: Context) -> list[str]:
    """Metrics that it left empty, and that this machine can compute."""
    empty = (METRICS[name] for name in record.notes.get("unavailable", ()) if name in METRICS)
    lacking = [metric.name for metric in empty if metric.slow or metric.reads]
    blocked = context.missing_metrics(record.job, lacking) if lacking else {}
    return [name for name in lacking if name not in blocked]


def why_stale(
    record: Record | None, job: Job, read: Read, context: Context, digests: Digests
) -> str | None:
    """None if the folder is current."""
    if record is None:
        return "Not made yet"
    for kind, names in _faults(record, job, read, context, digests):
        if names:
            return f"{kind}: {some(names, 3)}"
    return None


def _faults(
    record: Record, job: Job, read: Read, context: Context, digests: Digests
) -> Iterator[tuple[str, list[Any]]]:
    yield "Changed", changes(record, job, read)
    yield "Missing", record.missing()
    yield "Altered", record.altered(digests)
    yield "Can be computed now", newly_computable(record, context)


def attempt_at(job: Job, read: Read) -> Path | None:
    """Unfinished work of this very job, from these very inputs. No other is ever resumed."""
    for folder in sorted(job.unfinished.glob("*-*")):
        begun = Record.find(folder, ATTEMPT)
        if begun is None and (values := migration.attempt(folder, job, read)):
            begun = Record.of(values)
        if begun and not changes(begun, job, read):
            return folder
    return None
