"""Caption a split by the method `reranked`."""

from collections.abc import Mapping, Sequence
from typing import Any

from capswitch.data.batches import Split
from capswitch.decoding.rerank import propose
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.listener import Listener
from capswitch.pipeline.steps.inputs import Inputs

_BEAM_KEYS = ("max_steps", "suppress_unknown", "ban_bad_endings")
_HYPOTHESES_PER_IMAGE = 10  # for each of decode.batch_size, so that a wide beam fits in memory


def beam_options(params: Mapping[str, Any]) -> dict[str, Any]:
    """No length penalty: the length has its own term in the choice."""
    shared = {key: value for key, value in params["decode"].items() if key in _BEAM_KEYS}
    return shared | {"beam_size": params["rerank"]["beam_size"]}


def rerank_split(
    inputs: Inputs,
    model: Captioner,
    classifier: Classifier,
    split: Split,
    weightings: Sequence[Mapping[str, float]],
) -> list[list[str]]:
    """The split's captions under each weighting."""
    listener, params = inputs.model(Listener, "listener"), inputs.task.params
    captions: list[list[str]] = [[] for _ in weightings]
    hypotheses = _HYPOTHESES_PER_IMAGE * params["decode"]["batch_size"]
    for regions in split.in_order(max(1, hypotheses // params["rerank"]["beam_size"])):
        candidates = propose(model, listener, regions, classifier, **beam_options(params))
        for chosen, weights in zip(captions, weightings, strict=True):
            chosen += candidates.best(weights)
    return captions
