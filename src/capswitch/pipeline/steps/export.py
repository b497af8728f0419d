"""Stage `export`: a folder that is enough to caption with, and can be copied anywhere."""

import shutil

from capswitch.files import read_document
from capswitch.models.listener import Listener
from capswitch.pipeline.job import Task
from capswitch.pipeline.results import read_scores
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.pipeline.steps.reranking import beam_options
from capswitch.pipeline.steps.systems import chosen_systems
from capswitch.switch.bundle import BACKBONE, LISTENER, Manifest
from capswitch.switch.selection import RERANKED, main_switch


def export(task: Task) -> None:
    inputs, lineage = Inputs(task), task.job.lineage
    chosen = chosen_systems(inputs)
    chosen["rl"].model.save(task.out, inputs.store.origin)
    switches = {name: each for name, each in chosen.items() if each.description["base"] == "rl"}
    methods = {name: each.description["settings"] for name, each in switches.items()}
    default = main_switch(list(switches))
    if "rerank" in task.params:
        name = read_document(task.input("selection"), "selection")["chosen"][RERANKED]
        settings = read_scores(task.input("dial"))[name]["system"]["settings"]
        methods[RERANKED] = settings | {"switch": default, "decode": beam_options(task.params)}
        inputs.model(Listener, "listener").save(task.out / LISTENER, inputs.store.origin)
    Manifest(
        methods=methods,
        default=default,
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
