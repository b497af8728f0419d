"""What the study found, in a line and then with intervals."""

import math
from typing import Any

import pandas as pd

from capswitch.report.estimates import advantage
from capswitch.report.names import model_name, plain_method_name, score_labels
from capswitch.report.report_data import ReportData
from capswitch.switch.selection import DISTILLED, RERANKED

_SIGNIFICANCE_LEVEL = 0.05
# Our rule of thumb. Honda et al. train on 113,287 images, and Flickr8k has 6,000.
_FEW_TRAINING_IMAGES = 1000


def headline(data: ReportData) -> str:
    """Return one line on what the featured switch does to the first model's R@1 and CIDEr."""
    if data.sizes["train"] < _FEW_TRAINING_IMAGES:
        return f"Too little data to learn from: {data.sizes['train']:,} training images."
    model = data.models[0]
    subject = f"Switching {model_name(model)}" if len(data.models) > 1 else "The switch"
    clauses, unclear = [], []
    for score in (data.leading_recall, "cider"):
        name = score_labels()[score]
        before, after = (data.estimate(model, method, score) for method in ("rl", data.featured))
        if _is_decided_by_length(before, after):
            clauses.append(f"cannot be tested on {name}")
        elif after["p"] < _SIGNIFICANCE_LEVEL:
            clauses.append(_clear_change(name, before, after))
        else:
            clauses.append(f"makes no clear difference to {name}")
            unclear.append(name)
    if len(unclear) == len(clauses):
        return f"{subject} makes no clear difference to {' or '.join(unclear)}."
    return f"{subject} {', and '.join(clauses)}."


def finding(data: ReportData) -> str:
    """Return the headline's changes with their intervals."""
    model = model_name(data.models[0])
    start = "the model as it came" if data.untouched_method == "rl" else f"{model} from RL"
    return (
        f"On {data.sizes['test']:,} test images, switching {start} to "
        f"{plain_method_name(data.featured)} {_effect(data, data.featured)}."
    )


def reranking_headlines(data: ReportData) -> list[str]:
    """Return a finding for each of reranked and distilled that the study has."""
    methods = [method for method in (RERANKED, DISTILLED) if method in data.methods]
    return [_against_rivals(data, method) for method in methods]


def _against_rivals(data: ReportData, method: str) -> str:
    """Return the method's effect against RL and, given a judge, against the papers' best."""
    base = "the model as it came" if data.untouched_method == "rl" else "RL"
    sentence = f"Against {base}, {method} {_effect(data, method)}."
    if data.leading_recall != "judge_r_at_1":
        return sentence
    rival, ratio, low, high = advantage(data.rows, data.models[0], data.leading_recall, method)
    if math.isnan(ratio):
        return sentence
    return (
        f"{sentence} That R@1 is {ratio:.2f} times that of {plain_method_name(rival)}, "
        f"the best of the papers' methods here (95% interval {low:.2f} to {high:.2f})."
    )


def _effect(data: ReportData, method: str) -> str:
    """Return a clause such as 'raises R@1 from ..., and lowers CIDEr from ...'."""
    has_judge = data.leading_recall == "judge_r_at_1"
    recall_name = "an independent judge's R@1" if has_judge else "R@1"
    changes = []
    for name, score in ((recall_name, data.leading_recall), ("CIDEr", "cider")):
        before = data.estimate(data.models[0], "rl", score)
        after = data.estimate(data.models[0], method, score)
        changes.append(_change(name, before, after))
    return ", and ".join(changes)


def _change(name: str, before: Any, after: Any) -> str:
    """Return a clause on how one score changes between two records of the estimates."""
    values = f"{before['mean']:.1f} and {after['mean']:.1f}"
    if _is_decided_by_length(before, after):
        return f"cannot be tested on {name} ({values}), as its length penalty decides that score"
    span = f"a change of {after['difference_low']:+.1f} to {after['difference_high']:+.1f} at 95%"
    if after["p"] >= _SIGNIFICANCE_LEVEL:
        # The test decides, so name it: near the limit, the interval may just leave out 0.
        return f"makes no clear difference to {name} ({values}; {span}; p = {after['p']:.3f})"
    return f"{_clear_change(name, before, after)} ({span})"


def _is_decided_by_length(before: Any, after: Any) -> bool:
    return bool(pd.notna(before["caution"]) or pd.notna(after["caution"]))


def _clear_change(name: str, before: Any, after: Any) -> str:
    verb = "raises" if after["difference"] > 0 else "lowers"
    return f"{verb} {name} from {before['mean']:.1f} to {after['mean']:.1f}"


def small_data_warning(data: ReportData) -> str:
    """Return what too few training images mean, or '' if there are enough."""
    if data.sizes["train"] >= _FEW_TRAINING_IMAGES:
        return ""
    return (
        "This run shows that the pipeline works on your files, and says nothing of the methods. "
        "A captioner needs several thousand images."
    )
