"""What the study found, in a sentence."""

import math
from typing import Any

import pandas as pd

from capswitch.report.estimates import advantage
from capswitch.report.names import model_name, plain_method_name
from capswitch.report.report_data import ReportData
from capswitch.switch.selection import DISTILLED, RERANKED

_LEVEL = 0.05
# Our rule of thumb. The first paper trains on 113,287 images, and Flickr8k has 6,000.
_FEW_TRAINING_IMAGES = 1000


def headline(data: ReportData) -> str:
    model, method = data.models[0], data.featured
    start = "the model as it came" if data.untouched == "rl" else f"{model_name(model)} from RL"
    return (
        f"On {data.sizes['test']:,} test images, switching {start} to "
        f"{plain_method_name(method)} {_effect(data, method)}."
    )


def own_headlines(data: ReportData) -> list[str]:
    """One for each of our methods that the study has."""
    return [_against_rivals(data, each) for each in (RERANKED, DISTILLED) if each in data.methods]


def _against_rivals(data: ReportData, method: str) -> str:
    rival = "the model as it came" if data.untouched == "rl" else "RL"
    sentence = f"Against {rival}, {method} {_effect(data, method)}."
    if data.recall != "judge_r_at_1":
        return sentence
    ratio = advantage(data.rows, data.models[0], data.recall, method)
    if math.isnan(ratio.value):
        return sentence
    return (
        f"{sentence} That R@1 is {ratio.value:.2f} times that of {plain_method_name(ratio.rival)}, "
        f"the best of the papers' methods here (95% interval {ratio.low:.2f} to {ratio.high:.2f})."
    )


def _effect(data: ReportData, method: str) -> str:
    model = data.models[0]
    judged = data.recall == "judge_r_at_1"
    changes = [
        _change(name, *(data.estimate(model, each, score) for each in ("rl", method)))
        for name, score in (
            ("an independent judge's R@1" if judged else "R@1", data.recall),
            ("CIDEr", "cider"),
        )
    ]
    return ", and ".join(changes)


def _change(name: str, before: Any, after: Any) -> str:
    if pd.notna(before["caution"]) or pd.notna(after["caution"]):
        values = f"{before['mean']:.1f} and {after['mean']:.1f}"
        return f"cannot be tested on {name} ({values}), as its length penalty decides that score"
    span = f"a change of {after['difference_low']:+.1f} to {after['difference_high']:+.1f} at 95%"
    if after["p"] >= _LEVEL:
        values = f"{before['mean']:.1f} and {after['mean']:.1f}"
        return f"makes no clear difference to {name} ({values}; {span})"
    verb = "raises" if after["difference"] > 0 else "lowers"
    return f"{verb} {name} from {before['mean']:.1f} to {after['mean']:.1f} ({span})"


def too_little_data(data: ReportData) -> str:
    """Empty if there is enough."""
    if (train := data.sizes["train"]) >= _FEW_TRAINING_IMAGES:
        return ""
    return (
        f"Too little data to learn from: {train:,} training images. This run shows that the "
        "pipeline works on your files, and says nothing of the methods. A captioner needs "
        "several thousand images."
    )
