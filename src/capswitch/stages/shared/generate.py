"""Have systems caption a split."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from capswitch.core.progress import progress_bar
from capswitch.core.registry import DECODERS, SAMPLERS
from capswitch.decoding.captions import caption_split, sets_for_split
from capswitch.decoding.rerank import propose
from capswitch.decoding.sampling import sample
from capswitch.metrics.evaluation import System as Captions
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import write_captions
from capswitch.stages.shared.systems import System
from capswitch.training.seeding import seed_step

_USUAL_BEAM = 10


def generate(inputs: Inputs, system: System, split_name: str) -> Captions:
    """One caption from the study's decoder, and a set of plain samples if the study wants sets.

    A system that names a sampler uses that for both, and has only a set unless it is a single one.
    """
    params, (_, description, model, classifier) = inputs.params, system
    decode, sampler = params.decode, SAMPLERS.get(description.get("decoder", ""))
    shared: dict[str, Any] = {"classifier": classifier, "max_steps": decode.max_steps}
    search = partial(DECODERS.load(decode.decoder), **decode.options | shared)
    draw = partial(sample, **shared)
    if sampler:
        search = draw = partial(sampler.load(), **shared, **description["settings"])
    split, captions, sets = inputs.split(split_name, model), [], []
    if sampler is None or sampler.single:
        seed_step(inputs.device, params.seed, 0)
        captions = caption_split(model, split, search, decode.batch_size)
    if params.diversity:
        seed_step(inputs.device, params.seed, 1)
        several = partial(draw, count=params.diversity.captions)
        sets = sets_for_split(model, split, several, decode.batch_size)
    return Captions(captions, captions, sets=sets)


def described(inputs: Inputs, system: System) -> dict[str, Any]:
    return system.description | {"decoder": inputs.params.decode.decoder} | system.description


def generate_all(
    inputs: Inputs, systems: Sequence[System], split: str, folder: Path
) -> dict[str, dict[str, Any]]:
    """Write each system's captions, and return its description."""
    with progress_bar(inputs.task.job.id, len(systems), unit="system") as bar:
        for system in systems:
            write_captions(folder, system.name, inputs.ids(split), generate(inputs, system, split))
            bar.update()
    return {system.name: described(inputs, system) for system in systems}


def images_at_once(batch_size: int, beam_size: int) -> int:
    """Fewer for a wider beam, so that it takes no more memory."""
    return max(1, batch_size * _USUAL_BEAM // beam_size)


def generate_reranked(
    inputs: Inputs,
    model: Captioner,
    classifier: Classifier,
    split: str,
    weightings: Sequence[Mapping[str, float]],
) -> list[Captions]:
    """The split's captions under each weighting. A set is the best few candidates."""
    listener, params = inputs.model(Listener, "listener"), inputs.params
    assert params.rerank
    ranked: list[list[list[str]]] = [[] for _ in weightings]
    count = params.diversity.captions if params.diversity else 1
    batch_size = images_at_once(params.decode.batch_size, params.rerank.beam_size)
    for regions in inputs.split(split, model).in_order(batch_size):
        candidates = propose(model, listener, regions, classifier, **params.rerank.options)
        for chosen, weights in zip(ranked, weightings, strict=True):
            chosen += candidates.best(weights, count)
    firsts = ([group[0] for group in sets] for sets in ranked)
    return [
        Captions(captions, captions, sets=sets if len(sets[0]) > 1 else ())
        for captions, sets in zip(firsts, ranked, strict=True)
    ]
