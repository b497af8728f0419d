"""Have a system caption a split."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from capswitch.decoding import DECODERS, SAMPLERS, SINGLE_SAMPLERS
from capswitch.decoding.captions import caption_split, sets_for_split
from capswitch.decoding.sampling import sample
from capswitch.metrics.evaluation import System as Said
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.systems import System
from capswitch.tables import resolve
from capswitch.training.seeding import seed_step


def speak(inputs: Inputs, system: System, split_name: str) -> Said:
    """One caption from the study's decoder, and a set of plain samples if the study wants sets.

    A system that names a sampler uses that for both, and has only a set unless it is a single one.
    """
    params, (_, description, model, classifier) = inputs.task.params, system
    options = {**params["decode"], "classifier": classifier}
    decoder, batch_size = options.pop("decoder"), options.pop("batch_size")
    shared = {key: options[key] for key in ("classifier", "max_steps")}
    search, draw = partial(resolve(DECODERS, decoder), **options), partial(sample, **shared)
    if (sampler := description.get("decoder")) in SAMPLERS | SINGLE_SAMPLERS:
        own = resolve(SAMPLERS | SINGLE_SAMPLERS, sampler)
        search = draw = partial(own, **shared, **description["settings"])
    split, captions, sets = inputs.split(split_name, model), [], []
    if sampler not in SAMPLERS:
        seed_step(inputs.device, params["seed"], 0)
        captions = caption_split(model, split, search, batch_size)
    if "diversity" in params:
        seed_step(inputs.device, params["seed"], 1)
        several = partial(draw, count=params["diversity"]["captions"])
        sets = sets_for_split(model, split, several, batch_size)
    return Said(captions, captions, sets=sets)


def described(system: System, params: Mapping[str, Any]) -> dict[str, Any]:
    return system.description | {"decoder": params["decode"]["decoder"]} | system.description
