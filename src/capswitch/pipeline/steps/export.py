"""Stage `export`: a folder that is enough to caption with, and can be copied anywhere."""

import shutil
from collections.abc import Mapping
from typing import Any

from capswitch.files import read_document
from capswitch.models.captioner import Captioner
from capswitch.models.listener import Listener
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import GRID, read_scores
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.reranking import beam_options
from capswitch.pipeline.steps.systems import System, chosen_systems, switched
from capswitch.switch.bundle import BACKBONE, LISTENER, Manifest
from capswitch.switch.selection import RERANKED, main_switch


def export(task: Task) -> None:
    inputs = Inputs(task)
    chosen, more = chosen_systems(inputs), {}
    switches = {name: each for name, each in chosen.items() if each.description["base"] == "rl"}
    if "rerank" in task.params:
        name = read_document(task.input("selection"), "selection")["chosen"][RERANKED]
        settings = read_scores(task.input("dial"))[name]["system"]["settings"]
        own = {"switch": main_switch(list(switches)), "decode": beam_options(task.params)}
        more[RERANKED] = settings | own
        inputs.model(Listener, "listener").save(task.out / LISTENER, inputs.store.origin)
    _write_bundle(inputs, chosen["rl"].model, switches, more)


def export_comparison(task: Task) -> None:
    """A retrained method's chosen model, with the switch if the study put one on it."""
    inputs, method, folder = Inputs(task), task.params["method"], task.input("chosen")
    chosen = read_document(folder / "selection.json", "selection")["chosen"]
    model = inputs.model(Captioner, "model" + chosen[method].removeprefix(method))
    switches = {
        each.description["method"].removeprefix(f"{method}+"): each
        for each in (switched(folder / GRID, model, method) if (folder / GRID).is_dir() else ())
        if each.name in chosen.values()
    }
    _write_bundle(inputs, model, switches, {})


def _write_bundle(
    inputs: Inputs, model: Captioner, switches: Mapping[str, System], more: dict[str, Any]
) -> None:
    task, lineage = inputs.task, inputs.task.job.lineage
    model.save(task.out, inputs.store.origin)
    Manifest(
        methods={name: each.description["settings"] for name, each in switches.items()} | more,
        default=main_switch(list(switches)) if switches else None,
        decode={
            k: v for k, v in task.params["decode"].items() if k not in ("decoder", "batch_size")
        },
        decoder=task.params["decode"]["decoder"],
        tokenizer=lineage.get("vocabulary.tokenizer", "words"),
        precision=lineage["precision"],
    ).save(task.out, {name: each.classifier for name, each in switches.items()})
    if folder := task.context.places.get(inputs.store.origin["backbone"]):
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(folder, task.out / BACKBONE, ignore=hidden, dirs_exist_ok=True)
