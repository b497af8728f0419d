"""What the study found, in a sentence, and what a reader must know before trusting it."""

import math
from collections.abc import Iterator
from typing import Any

from capswitch.report.estimates import advantage
from capswitch.report.names import model_name, plain_method_name
from capswitch.report.report_data import ReportData
from capswitch.switch.selection import DISTILLED, RERANKED

_LEVEL = 0.05
# Our rules of thumb. The first paper trains on 113,287 images, and Flickr8k has 6,000.
_FEW_TRAINING_IMAGES = 1000
_FEW_TEST_IMAGES = 200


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
    said = f"Against {rival}, {method} {_effect(data, method)}."
    if data.recall != "judge_r_at_1":
        return said
    ratio = advantage(data.rows, data.models[0], data.recall, method)
    if math.isnan(ratio.value):
        return said
    return (
        f"{said} That R@1 is {ratio.value:.2f} times that of {plain_method_name(ratio.rival)}, the "
        f"best of the papers' methods here (95% interval {ratio.low:.2f} to {ratio.high:.2f})."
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


def cautions(data: ReportData) -> Iterator[str]:
    test = data.sizes["test"]
    if test < _FEW_TEST_IMAGES:
        yield f"With {test:,} test images the intervals are rough, and R@K is easy."
    if "data.scenes.train" in data.params:
        yield (
            "The pictures and captions are generated, and were built so that RL collapses and the "
            "switch helps. They are no evidence for the method."
        )
    if row := data.untouched:
        yield f"The row {row.upper()} is the model as it came, however that was trained."
    if "prompt" in data.params:
        yield (
            "Part of any gain over the model as it came is only the references' style. sFT learns "
            "that too, so it is the control. Read Length beside R@1."
        )
    yield from data.warnings
    if data.params.get("pinned"):
        yield f"Pinned, so perhaps trained by other code: {', '.join(data.params['pinned'])}."
    if data.has("set_cider") and not data.has("human_distance"):
        yield "There is no human curve, so sets were chosen by their accuracy times diversity."
    for metric, reason in data.unavailable.items():
        yield f"Not computed: {metric}, as {reason}"
