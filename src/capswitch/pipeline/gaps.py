"""Metrics that this machine cannot compute, and stored scores that lack one which it can."""

from capswitch.metrics import SLOW_METRICS
from capswitch.metrics.availability import obstacle
from capswitch.pipeline.job import Context, Job
from capswitch.pipeline.records import Record


def obstacles(job: Job, context: Context, only: list[str] | None = None) -> dict[str, str]:
    """By metric. This is in no fingerprint: scores stay whole on a machine that has less."""
    settings = dict(job.params.get("evaluate", {}))
    wanted = [*settings.pop("metrics", ()), *job.params.get("curve_metrics", ())]
    metrics = [name for name in wanted if only is None or name in only]
    places = {key: context.places.get(value, value) for key, value in settings.items() if value}
    found = {name: obstacle(name, places, context.has_images) for name in metrics}
    return {name: reason for name, reason in found.items() if reason}


def can_be_filled(record: Record, context: Context) -> list[str]:
    missing = [name for name in record.notes.get("unavailable", ()) if name in SLOW_METRICS]
    blocked = obstacles(record.job, context, missing)
    return [name for name in missing if name not in blocked]
