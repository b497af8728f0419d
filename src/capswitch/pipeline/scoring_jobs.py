"""The jobs that score captions, and the models that they score with."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from capswitch.metrics import METRICS, SET_ACCURACY, SLOW_METRICS
from capswitch.pipeline.graph import Graph, Input
from capswitch.pipeline.job import Job

# Selection and the summary rest on these.
_ALWAYS = ("surface", "cider", "retrieval")


class Scoring(NamedTuple):
    """What a job needs in order to compute a set of metrics."""

    params: dict[str, Any]
    needs: dict[str, Input]
    code: list[str]


def add_scorers(graph: Graph, inputs: Mapping[str, Input]) -> dict[str, Scoring]:
    """Return how each split is scored."""
    params = graph.params
    training = params.retriever.model_dump()
    needs = dict(inputs)
    if params.evaluate.retriever is None:
        own = graph.words | {"retriever": training}
        needs["retriever"] = graph.add("retriever", "retriever:train_retriever", own, inputs)
    chosen = [name for name in METRICS if name in (*_ALWAYS, *params.evaluate.metrics)]
    curves: Sequence[str] = params.diversity.curve_metrics if params.wants_sets else []
    quick = _scoring(graph, [name for name in chosen if name not in SLOW_METRICS], needs, curves)
    if "tiger" in chosen:
        own = graph.words | {"matcher": training}
        needs["matcher"] = graph.add("matcher", "matcher:train_matcher", own, inputs)
    on_test = curves and [n for n in SET_ACCURACY.values() if n in (*chosen, *curves)]
    return {"val": quick, "test": _scoring(graph, chosen, needs, on_test)}


def _scoring(
    graph: Graph, metrics: list[str], needs: Mapping[str, Input], curves: Sequence[str] = ()
) -> Scoring:
    settings = graph.params.evaluate.model_dump()
    own: dict[str, Any] = {"metrics": metrics}
    for key in (key for name in (*metrics, *curves) for key in SLOW_METRICS.get(name, ())):
        is_place = settings[key] and key != "clip_prefix"
        own[key] = graph.by_content(settings[key]) if is_place else settings[key]
    params: dict[str, Any] = {"evaluate": own}
    if curves:
        params["curve_metrics"] = list(curves)
    needs = dict(needs)
    if settings["retriever"]:
        own["retriever"] = graph.by_content(settings["retriever"], required_by="evaluate.retriever")
    if own.keys() & {"judge_model", "clip_model", "retriever"}:
        params |= graph.precision
        needs["images"] = (graph.jobs["corpus"], "images.json")
    return Scoring(params, needs, [METRICS[name] for name in (*metrics, *curves)])


def add_human(graph: Graph, test: Scoring) -> Job:
    return graph.add(
        "score_test", "score:score_human", test.params, test.needs, uses=test.code, name="human"
    )
