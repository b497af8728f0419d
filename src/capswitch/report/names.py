"""The labels of models, methods and scores in tables and figures, and how scores are printed.

A method on another base than RL is named by both, as in 'ce+top_k'.
"""

import math
from collections.abc import Iterable

from capswitch.core.registry import (
    CLASSIFIER_LOSSES,
    METRICS,
    OBJECTIVES,
    SAMPLERS,
    Component,
    registry_of_architecture,
)

SET_SCORES = {
    "set_cider": "Set CIDEr",
    "set_meteor": "Set METEOR",
    "set_bleu_4": "Set BLEU-4",
    "set_spice": "Set SPICE",
    "self_cider": "self-CIDEr",
    "self_cider_cosine": "self-CIDEr, cosine",
    "mbleu_4": "mBLEU-4",
    "div_1": "Div-1",
    "div_2": "Div-2",
    "human_distance": "Distance to people",
    "rho": "Rho",
}

# The best in any other column is the highest.
_LOWER_IS_BETTER = (
    *("rep", "bad_endings", "duplicates", "oor_number", "mbleu_4", "human_distance"),
    *("vaguer_than_references", "vaguer_than_base", "chair_s", "chair_i"),
)
NO_BEST = ("length", "oor_rank", "recovered")
_COUNTS = ("unique_1", "unique_s", "oor_number")


def _labels(components: Iterable[Component], prefix: str = "") -> dict[str, str]:
    """Return the labels that the components declare, by name, each behind the prefix."""
    labels: dict[str, str] = {}
    for component in components:
        labels |= {name: prefix + label for name, label in component.labels.items()}
    return labels


def score_labels(table: str | None = None) -> dict[str, str]:
    """Return the label of each score that belongs in one table of the report, or of all."""
    labels = _labels(metric for metric in METRICS.values() if table in (None, metric.table))
    return labels if table else labels | SET_SCORES


def method_labels() -> dict[str, str]:
    """Return each method's label, in the order of the tables.

    A plus marks a change to the model in the row above.
    """
    single_samplers = [sampler for sampler in SAMPLERS.values() if sampler.single]
    return {
        "ce": "CE",
        "rl": "RL",
        "prompted": "+ a prompt for detail",
        **_labels([*CLASSIFIER_LOSSES.values(), *single_samplers], "+ "),
        "reranked": "+ reranked",
        "distilled": "+ distilled",
        "contrastive": "+ contrastive",
        "dial": "The dial",
        **_labels(SAMPLERS.values(), "+ "),
        **_labels(OBJECTIVES.values()),
        "human": "Human",
        "human_ex1": "Human, ex-1",
        "human_ex2": "Human, ex-2",
        "references": "References",
    }


def model_name(model: str) -> str:
    """Return an architecture's label. People's rows have none."""
    return "" if model == "human" else registry_of_architecture(model)[model].labels[model]


def method_name(method: str) -> str:
    """Return a method's label in a table, such as '+ top-k' or 'CE + top-k'."""
    labels = method_labels()
    return " ".join(labels[part] for part in method.split("+"))


def method_order(method: str) -> tuple[int, int]:
    """Return a key that sorts methods as the tables do: each below its base, unless that is RL."""
    order = list(method_labels())
    positions = [order.index(part) for part in method.split("+")]
    if method.startswith("rl+"):
        return positions[-1], positions[0]
    return positions[0], sum(positions[1:])


def plain_method_name(method: str) -> str:
    """Return a method's label without a leading plus, for use away from the row of its base."""
    return method_name(method).removeprefix("+ ")


def is_lower_better(score: str) -> bool:
    """Return whether the best value of a score is its lowest."""
    if score in METRICS.plugged:
        return METRICS[score].lower_is_better
    return score in _LOWER_IS_BETTER


def decimals(score: str) -> int:
    """Return how many decimals to print. Our scores run to about 100, but a plug-in's may to 1."""
    return 3 if score in METRICS.plugged else 1


def number(score: str, value: float) -> str:
    """Return a value of the score as the tables print it, or '' for NaN."""
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if score in _COUNTS else f"{value:.{decimals(score)}f}"
