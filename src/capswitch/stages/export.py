"""Stage `export`: a folder that is enough to caption with, and can be copied anywhere."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from capswitch.config.job_params import (
    Decode,
    Rerank,
)
from capswitch.config.remarks import remarks_on_export
from capswitch.config.schema import Section
from capswitch.core.run_id import RunId
from capswitch.data.training_pictures import TRAINING_PICTURES
from capswitch.stages.shared.components import (
    Components,
    chat_versions,
    decoder,
    tuned_model,
)
from capswitch.stages.shared.outputs import (
    GRID,
    read_scores,
    read_selection,
    retrained_folder,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task
from capswitch.switch.selection import (
    DISTILLED,
    RERANKED,
    is_contrastive,
    main_switch,
)

if TYPE_CHECKING:
    from capswitch.models.captioner import Captioner
    from capswitch.models.classifier import Classifier
    from capswitch.stages.shared.inputs import Inputs

VERSION = 4


class Params(Section):
    model: str
    seed: int
    method: str | None = None  # the objective whose chosen model is exported; None for RL's
    decode: Decode
    rerank: Rerank | None = None
    no_stutter: bool
    remarks: list[str] | None = None  # for the model card


def select(study: Study, run: RunId, variant: str) -> Params:
    """Return one export's parameters.

    `variant` is empty for the RL model, or else a hyphen and an objective's name.
    """
    objective = variant.removeprefix("-") or None
    return Params(
        model=run.model,
        seed=run.seed,
        method=objective,
        decode=study.decode,
        rerank=None if variant else study.rerank,
        no_stutter=study.params.dial.no_stutter is not False,
        remarks=remarks_on_export(study.params, objective),
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    return chat_versions(lineage)


def components(params: Params, lineage: Lineage) -> Components:
    return tuned_model(params.model, lineage) | decoder(params.decode.decoder)


def run(params: Params, task: Task) -> None:
    from capswitch.stages.shared.inputs import Inputs

    if params.method:
        _export_comparison(params, Inputs(task), params.method)
    else:
        _export_run(params, Inputs(task))
    _copy_training_pictures(task)


def _copy_training_pictures(task: Task) -> None:
    """Copy the pictures' digests, so that a study with this base never tests on those pictures."""
    source = task.folder("corpus") / TRAINING_PICTURES
    if not source.exists():  # a pinned corpus may have stored none
        return
    for folder in (task.out, task.out / "transformers"):
        if folder.is_dir():
            shutil.copyfile(source, folder / TRAINING_PICTURES)


def _export_run(params: Params, inputs: Inputs) -> None:
    """Export the RL model with its chosen switches, and what our own methods need."""
    from capswitch.models.captioner import Captioner
    from capswitch.models.matching.retriever import Listener
    from capswitch.stages.shared.variants import chosen_variants
    from capswitch.switch.bundle import LISTENER, classifier_file

    task = inputs.task
    model = inputs.model(Captioner, "rl")
    saved = {}
    for variant in chosen_variants(inputs):
        if variant.description["base"] == "rl":
            saved[variant.description["method"]] = variant.description["settings"]
            variant.classifier.save(classifier_file(task.out, variant.description["method"]))
    methods = read_selection(task.folder("selection"))["chosen"]
    switches = {method: saved[method] for method in methods if method in saved}
    other_methods = {}
    if params.rerank:
        cell = read_selection(task.folder("selection"))["chosen"][RERANKED]
        settings = read_scores(task.folder("dial"))[cell]["system"]["settings"]
        search = {"switch": main_switch(list(switches)), "decode": params.rerank.options}
        other_methods[RERANKED] = settings | search
        inputs.model(Listener, "listener").save(task.out / LISTENER, inputs.store.origin)
    if task.has("distilled"):
        folder = task.folder("distilled")
        other_methods[DISTILLED] = read_scores(folder)[DISTILLED]["system"]["settings"]
        shutil.copyfile(folder / "weights.safetensors", classifier_file(task.out, DISTILLED))
    for entry in read_scores(task.folder("test_scores")).values():
        if is_contrastive(entry["system"]["method"]):
            other_methods[entry["system"]["method"]] = entry["system"]["settings"]
    if params.model == "pretrained" and not task.has("tokens"):
        from capswitch.models.foreign.hugging_face import hub_of, save_hugging_face

        hub = hub_of(task.context.place(inputs.store.origin["backbone"]), inputs.store)
        save_hugging_face(hub, _main_classifier(inputs, switches), task.out / "transformers")
    _write_bundle(params, inputs, model, switches, other_methods)


def _export_comparison(params: Params, inputs: Inputs, method: str) -> None:
    """Export an objective's chosen model, with the switch if the study put one on it."""
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.variants import grid_variants
    from capswitch.switch.bundle import classifier_file

    folder = inputs.task.folder("compared")
    chosen = read_selection(folder)["chosen"]
    model = inputs.model(Captioner, _chosen_model_folder(params, inputs.task, method))
    switches = {}
    if (folder / GRID).is_dir():
        for variant in grid_variants(folder / GRID, model, method):
            if variant.name in chosen.values():
                switch = variant.description["method"].removeprefix(f"{method}+")
                switches[switch] = variant.description["settings"]
                variant.classifier.save(classifier_file(inputs.task.out, switch))
    _write_bundle(params, inputs, model, switches, {})


def _chosen_model_folder(params: Params, task: Task, method: str) -> Path:
    cell = read_selection(task.folder("compared"))["chosen"][method]
    return retrained_folder(task, RunId(params.model, params.seed), cell)


def _main_classifier(inputs: Inputs, switches: Mapping[str, Any]) -> Classifier:
    """Return the default method's classifier, from the file that has been written for it."""
    from capswitch.models.classifier import Classifier
    from capswitch.switch.bundle import classifier_file

    path = classifier_file(inputs.task.out, main_switch(list(switches)))
    return Classifier.load(path, inputs.device)


def _write_bundle(
    params: Params,
    inputs: Inputs,
    model: Captioner,
    switches: dict[str, Any],
    other_methods: dict[str, Any],
) -> None:
    """Write the model, the manifest, the cards, and any backbone of the user's.

    `switches` has the settings of the methods whose classifiers have been written, and
    `other_methods` those of the methods that are no classifier, such as reranked.
    """
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.cards import write_cards
    from capswitch.switch.bundle import BACKBONE, Manifest

    task, lineage = inputs.task, inputs.task.job.lineage
    origin = inputs.store_of(Captioner).origin
    if model.is_chat:
        cast(Any, model).save_with(_main_classifier(inputs, switches), task.out, origin)
    else:
        model.save(task.out, origin)
    manifest = Manifest(
        methods=switches | other_methods,
        default=main_switch(list(switches)) if switches else None,
        decode=params.decode.options,
        decoder=params.decode.decoder,
        tokenizer=lineage.get("vocabulary.tokenizer", "words"),
        precision=lineage["precision"],
        no_stutter=params.no_stutter,
    )
    manifest.save(task.out, {})
    write_cards(task, inputs.corpus, model, manifest, origin["backbone"])
    if folder := task.context.places.get(inputs.store.origin["backbone"]):
        hidden = shutil.ignore_patterns(".*")
        # copyfile leaves out the source's modes, which may let only its owner read.
        shutil.copytree(
            folder,
            task.out / BACKBONE,
            ignore=hidden,
            copy_function=shutil.copyfile,
            dirs_exist_ok=True,
        )
