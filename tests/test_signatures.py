"""A signature changes whenever its metric's version does."""

from dataclasses import replace

import pytest

import capswitch
from capswitch.core.registry import METRICS

REFERENCES = {"1": ["a dog runs", "the dog"], "2": ["a cat sleeps", "one cat"]}
CAPTIONS = {"1": "a dog runs", "2": "a cat"}
SETS = {"1": ["a dog runs", "a dog"], "2": ["a cat", "the cat sleeps"]}
OF_SETS = {"set_cider", "self_cider", "self_cider_cosine", "mbleu_4", "div_1", "div_2"}


def signatures(captions, metrics):
    scored = capswitch.score(captions, REFERENCES, metrics=metrics)
    return {key.removesuffix("_signature"): scored[key] for key in scored if "signature" in key}


@pytest.mark.parametrize(
    ("captions", "metric", "expected"),
    [
        (CAPTIONS, "cider", {"cider"}),
        (CAPTIONS, "bleu_4", {"bleu_4"}),
        (SETS, "bleu_4", {"set_bleu_4"}),
        (SETS, "cider", {*OF_SETS, "human_distance", "rho"}),
    ],
)
def test_a_new_version_changes_that_metrics_signatures_alone(
    monkeypatch, captions, metric, expected
):
    before = signatures(captions, ["cider", "bleu_4"])
    monkeypatch.setitem(METRICS.built_in, metric, replace(METRICS[metric], version=99))
    after = signatures(captions, ["cider", "bleu_4"])
    assert {column for column in before if before[column] != after[column]} == expected
    assert all(after[column].endswith("|version:99") for column in expected)
