"""What people call our models, methods and scores."""

import math
from collections.abc import Iterable

from capswitch.core.registry import (
    CLASSIFIER_LOSSES,
    METRICS,
    OBJECTIVES,
    SAMPLERS,
    Component,
    bodies_of,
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
LOWER_IS_BETTER = (
    *("rep", "bad_endings", "oor_number", "mbleu_4", "human_distance"),
    *("vaguer_than_references", "vaguer_than_base", "chair_s", "chair_i"),
)
NO_BEST = ("length", "oor_rank", "recovered")
COUNTS = ("unique_1", "unique_s", "oor_number")


def _labels(components: Iterable[Component], prefix: str = "") -> dict[str, str]:
    return {name: prefix + label for each in components for name, label in each.labels.items()}


def score_labels(table: str | None = None) -> dict[str, str]:
    """By column: those that belong in one table of the report, or all."""
    labels = _labels(each for each in METRICS.values() if table in (None, each.table))
    return labels if table else labels | SET_SCORES


def method_labels() -> dict[str, str]:
    """In the order of the tables. A plus marks a change to the model in the row above."""
    single = [each for each in SAMPLERS.values() if each.single]
    return {
        "ce": "CE",
        "rl": "RL",
        "prompted": "+ a prompt for detail",
        **_labels([*CLASSIFIER_LOSSES.values(), *single], "+ "),
        "reranked": "+ reranked",
        "distilled": "+ distilled",
        "dial": "The dial",
        **_labels(SAMPLERS.values(), "+ "),
        **_labels(OBJECTIVES.values()),
        "human": "Human",
        "human_ex1": "Human, ex-1",
        "human_ex2": "Human, ex-2",
        "references": "References",
    }


def model_name(model: str) -> str:
    return "" if model == "human" else bodies_of(model)[model].labels[model]


def method_name(method: str) -> str:
    return " ".join(map(method_labels().__getitem__, method.split("+")))


def method_order(method: str) -> tuple[int, int]:
    """A method on another base follows that base."""
    places = list(map([*method_labels()].index, method.split("+")))
    return (places[-1], places[0]) if method.startswith("rl+") else (places[0], sum(places[1:]))


def plain_method_name(method: str) -> str:
    """For use away from the row of its base."""
    return method_name(method).removeprefix("+ ")


def decimals(score: str) -> int:
    """Our scores run to about 100. A plug-in's may well run to 1."""
    return 3 if score in METRICS.plugged else 1


def number(score: str, value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if score in COUNTS else f"{value:.{decimals(score)}f}"
