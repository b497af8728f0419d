"""Have systems caption a split."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from capswitch.core.progress import progress_bar, say
from capswitch.core.registry import DECODERS, OBJECTIVES, SAMPLERS
from capswitch.decoding.captions import Decode, caption_split, sets_for_split, texts
from capswitch.decoding.rerank import propose
from capswitch.decoding.sampling import sample
from capswitch.metrics.evaluation import System as Captions
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.matching.retriever import Listener
from capswitch.models.stepwise import fixed_weights
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import DECODE_SECONDS, write_captions
from capswitch.stages.shared.systems import System
from capswitch.training.objective import Setup
from capswitch.training.seeding import seed_step

_USUAL_BEAM = 10


@contextmanager
def timed(inputs: Inputs, split: str, *systems: str) -> Iterator[None]:
    """Add to their time on the test split. It goes into the record, as it never repeats exactly."""
    started = time.monotonic()
    yield
    for name in systems if split == "test" else ():
        seconds = inputs.task.notes.setdefault(DECODE_SECONDS, {})
        seconds[name] = round(seconds.get(name, 0) + time.monotonic() - started, 4)


def search_of(inputs: Inputs, classifier: Classifier) -> Decode:
    """The study's decoder."""
    decode = inputs.params.decode
    return partial(DECODERS.load(decode.decoder), classifier=classifier, **decode.options)


def generate(
    inputs: Inputs, system: System, split_name: str, made: list[str] | None = None
) -> Captions:
    """One caption from the study's decoder, and a set of plain samples if the study wants sets.

    A system that names a sampler uses that for both, and has only a set unless it is a single one.
    `made` are the single captions, if they are there already.
    """
    params, (name, description, model, classifier) = inputs.params, system
    decode, sampler = params.decode, SAMPLERS.get(description.get("decoder", ""))
    shared: dict[str, Any] = {"classifier": classifier, "max_steps": decode.max_steps}
    search, draw = search_of(inputs, classifier), partial(sample, **shared)
    if sampler:
        search = draw = partial(sampler.load(), **shared, **description["settings"])
    elif (own := OBJECTIVES.get(description.get("method", ""))) and own.sampling:
        keys = {key: description["settings"][key] for key in own.keys}
        draw = partial(getattr(own.load()(Setup(), **keys), own.sampling[0]), **shared)
    split, captions, sets = inputs.split(split_name, model), [], []
    if sampler is None or sampler.single:
        seed_step(inputs.device, params.seed, 0)
        with timed(inputs, split_name, name):
            captions = made or caption_split(model, split, search, decode.batch_size)
    if params.diversity:
        seed_step(inputs.device, params.seed, 1)
        several = partial(draw, count=params.diversity.captions)
        sets = sets_for_split(model, split, several, decode.batch_size)
    return Captions(captions, captions, sets=sets)


def described(inputs: Inputs, system: System) -> dict[str, Any]:
    return system.description | {"decoder": inputs.params.decode.decoder} | system.description


def generate_all(
    inputs: Inputs, systems: Iterable[System], split: str, folder: Path
) -> dict[str, dict[str, Any]]:
    """Write each system's captions, and return its description."""
    listed, waiting = {}, iter(systems)
    for first in waiting:
        # A chat model reads each image and prompt once, for as many classifiers as fit in memory.
        is_shared = first.model.is_chat and inputs.params.decode.decoder in ("beam", "greedy")
        most = first.classifier.in_budget(inputs.task.context.classifier_gigabytes)
        group = [first, *islice(waiting, most - 1 if is_shared else 0)]
        singles = _together(inputs, group, split) if is_shared else [None]
        for system, captions in zip(group, singles, strict=True):
            say(f"{inputs.task.job.id}: {system.name}")
            said = generate(inputs, system, split, captions)
            write_captions(folder, system.name, inputs.ids(split), said)
            listed[system.name] = described(inputs, system)
    return listed


def _together(inputs: Inputs, systems: Sequence[System], name: str) -> list[list[str] | None]:
    decode, split = inputs.params.decode, inputs.split(name, systems[0].model)
    said = [list[str]() for _ in systems]
    with progress_bar(inputs.task.job.id, len(split), unit="image") as bar:
        for regions in split.in_order(decode.batch_size):
            for body in dict.fromkeys(each.model.body for each in systems):
                with timed(inputs, name, *(n.name for n in systems if n.model.body is body)):
                    body.encode(regions)
            for captions, (system, _, model, classifier) in zip(said, systems, strict=True):
                with timed(inputs, name, system):
                    decoded = search_of(inputs, classifier)(model, regions)
                    captions += (group[0] for group in texts(model, decoded))
            bar.update(len(regions.features))
    return list(said)


def images_at_once(batch_size: int, beam_size: int) -> int:
    """Fewer for a wider beam, so that it takes no more memory."""
    return max(1, batch_size * _USUAL_BEAM // beam_size)


def generate_reranked(
    inputs: Inputs,
    model: Captioner,
    classifier: Classifier,
    split: str,
    weightings: Sequence[Mapping[str, float]],
    count: int | None = None,
) -> list[Captions]:
    """The split's captions under each weighting. A set is the best `count` candidates."""
    listener, params = inputs.model(Listener, "listener"), inputs.params
    assert params.rerank
    ranked: list[list[list[str]]] = [[] for _ in weightings]
    count = count or (params.diversity.captions if params.diversity else 1)
    batch_size = images_at_once(params.decode.batch_size, params.rerank.beam_size)
    both = (inputs.split(split, each).in_order(batch_size) for each in (model, listener))
    options = params.rerank.options
    with fixed_weights():
        for regions, heard in zip(*both, strict=True):
            candidates = propose(model, listener, regions, classifier, heard, **options)
            for chosen, weights in zip(ranked, weightings, strict=True):
                chosen += candidates.best(weights, count)
    firsts = ([group[0] for group in sets] for sets in ranked)
    return [
        Captions(captions, captions, sets=sets if len(sets[0]) > 1 else ())
        for captions, sets in zip(firsts, ranked, strict=True)
    ]
