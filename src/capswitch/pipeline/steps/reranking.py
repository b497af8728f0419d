"""Caption a split by the method `reranked`."""

from collections.abc import Mapping, Sequence
from typing import Any

from capswitch.data.batches import Split
from capswitch.decoding.rerank import propose
from capswitch.metrics.evaluation import System
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.listener import Listener
from capswitch.pipeline.steps.inputs import Inputs

_USUAL_BEAM = 10


def beam_options(params: Mapping[str, Any]) -> dict[str, Any]:
    return {**params["rerank"]["decode"], "beam_size": params["rerank"]["beam_size"]}


def images_at_once(batch_size: int, beam_size: int) -> int:
    """Fewer for a wider beam, so that it takes no more memory."""
    return max(1, batch_size * _USUAL_BEAM // beam_size)


def rerank_split(
    inputs: Inputs,
    model: Captioner,
    classifier: Classifier,
    split: Split,
    weightings: Sequence[Mapping[str, float]],
) -> list[System]:
    """The split's captions under each weighting. A set is the best few candidates."""
    listener, params = inputs.model(Listener, "listener"), inputs.task.params
    ranked: list[list[list[str]]] = [[] for _ in weightings]
    count = params["diversity"]["captions"] if "diversity" in params else 1
    batch_size = images_at_once(params["decode"]["batch_size"], params["rerank"]["beam_size"])
    for regions in split.in_order(batch_size):
        candidates = propose(model, listener, regions, classifier, **beam_options(params))
        for chosen, weights in zip(ranked, weightings, strict=True):
            chosen += candidates.best(weights, count)
    firsts = ([group[0] for group in sets] for sets in ranked)
    return [
        System(captions, captions, sets=sets if len(sets[0]) > 1 else ())
        for captions, sets in zip(firsts, ranked, strict=True)
    ]
