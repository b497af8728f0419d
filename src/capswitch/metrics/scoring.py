"""Run chosen metrics over several systems."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from capswitch.metrics import METRICS
from capswitch.metrics.availability import obstacle
from capswitch.metrics.columns import Columns
from capswitch.metrics.evaluation import Evaluation, System, Unavailable
from capswitch.tables import resolve


class Scored(NamedTuple):
    columns: dict[str, Columns]  # by system
    unavailable: dict[str, str]  # by metric: why


def score_systems(
    evaluation: Evaluation, metrics: Iterable[str], systems: Mapping[str, System]
) -> Scored:
    scored = Scored({name: {} for name in systems}, {})
    places = {key: evaluation.place(key) for key, value in evaluation.settings.items() if value}
    has_images = bool(evaluation.images and all(evaluation.images))
    for metric in metrics:
        compute = resolve(METRICS, metric)
        try:
            if reason := obstacle(metric, places, has_images):
                raise Unavailable(reason)
            results = list(compute(evaluation, list(systems.values())))
        except Unavailable as error:
            scored.unavailable[metric] = str(error)
        else:
            for name, columns in zip(systems, results, strict=True):
                scored.columns[name] |= columns
    return scored
