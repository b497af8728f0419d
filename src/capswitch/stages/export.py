"""Stage `export`: a folder that is enough to caption with, and can be copied anywhere."""

import shutil
from collections.abc import Iterator, Mapping
from typing import Any, cast

from capswitch.config.locations import data_name
from capswitch.core.files import write_text
from capswitch.data.corpus import SPLITS
from capswitch.data.training_pictures import TRAINING_PICTURES
from capswitch.models.captioner import Captioner
from capswitch.models.matching.retriever import Listener
from capswitch.report.model_card import model_card
from capswitch.stages.compare import retrained
from capswitch.stages.shared.cautions import (
    base_cautions,
    data_cautions,
    empty_model_cautions,
    training_cautions,
)
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import GRID, read_scores, read_selection
from capswitch.stages.shared.systems import System, chosen_systems, switched
from capswitch.stages.shared.task import Task
from capswitch.switch.bundle import BACKBONE, LISTENER, Manifest, classifier_file
from capswitch.switch.selection import DISTILLED, RERANKED, main_switch


def run(task: Task) -> None:
    if task.params.method:
        _export_comparison(Inputs(task), task.params.method)
    else:
        _export_run(Inputs(task))
    _copy_training_pictures(task)


def _copy_training_pictures(task: Task) -> None:
    """Copy the pictures' digests, so that a study with this base never tests on those pictures."""
    source = task.folder("corpus") / TRAINING_PICTURES
    if not source.exists():  # a pinned corpus may have stored none
        return
    for folder in (task.out, task.out / "transformers"):
        if folder.is_dir():
            shutil.copyfile(source, folder / TRAINING_PICTURES)


def _export_run(inputs: Inputs) -> None:
    task, chosen, more = inputs.task, chosen_systems(inputs), {}
    switches = {name: each for name, each in chosen.items() if each.description["base"] == "rl"}
    if task.params.rerank:
        name = read_selection(task.folder("selection"))["chosen"][RERANKED]
        settings = read_scores(task.folder("dial"))[name]["system"]["settings"]
        own = {"switch": main_switch(list(switches)), "decode": task.params.rerank.options}
        more[RERANKED] = settings | own
        inputs.model(Listener, "listener").save(task.out / LISTENER, inputs.store.origin)
    if task.has("distilled"):
        more[DISTILLED] = read_scores(task.folder("distilled"))[DISTILLED]["system"]["settings"]
        weights = task.folder("distilled") / "weights.safetensors"
        shutil.copyfile(weights, classifier_file(task.out, DISTILLED))
    _write_bundle(inputs, chosen["rl"].model, switches, more)
    if task.params.model == "pretrained" and not task.has("tokens"):
        from capswitch.models.foreign.hugging_face import hub_of, save_hugging_face

        hub = hub_of(task.context.place(inputs.store.origin["backbone"]), inputs.store)
        classifier = switches[main_switch(list(switches))].classifier
        save_hugging_face(hub, classifier, task.out / "transformers")


def _export_comparison(inputs: Inputs, method: str) -> None:
    """A retrained method's chosen model, with the switch if the study put one on it."""
    folder = inputs.task.folder("compared")
    chosen = read_selection(folder)["chosen"]
    model = inputs.model(Captioner, retrained(inputs.task, chosen[method]))
    switches = {
        each.description["method"].removeprefix(f"{method}+"): each
        for each in (switched(folder / GRID, model, method) if (folder / GRID).is_dir() else ())
        if each.name in chosen.values()
    }
    _write_bundle(inputs, model, switches, {})


def _write_bundle(
    inputs: Inputs, model: Captioner, switches: Mapping[str, System], more: dict[str, Any]
) -> None:
    task, lineage, decode = inputs.task, inputs.task.job.lineage, inputs.params.decode
    origin = inputs.store_of(Captioner).origin
    if model.is_chat:
        main = switches[main_switch(list(switches))].classifier
        cast(Any, model).save_with(main, task.out, origin)
    else:
        model.save(task.out, origin)
    manifest = Manifest(
        methods={name: each.description["settings"] for name, each in switches.items()} | more,
        default=main_switch(list(switches)) if switches else None,
        decode=decode.options,
        decoder=decode.decoder,
        tokenizer=lineage.get("vocabulary.tokenizer", "words"),
        precision=lineage["precision"],
    )
    manifest.save(task.out, {name: each.classifier for name, each in switches.items()})
    cautions = list(_cautions(inputs))
    card = model_card(manifest, _facts(inputs, model), lineage, task.params.method, cautions)
    for place in (task.out, *[task.out / "transformers"] * model.is_chat):
        write_text(place / "README.md", card)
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


def _cautions(inputs: Inputs) -> Iterator[str]:
    """Yield those of the study's cautions that concern this model."""
    task = inputs.task
    yield from data_cautions(task.folder("corpus"), inputs.corpus, task.job.lineage)
    yield from base_cautions(task)
    if task.params.method:
        cell = read_selection(task.folder("compared"))["chosen"][task.params.method]
        yield from training_cautions([retrained(task, cell)], task.folder("compared"))
    else:
        models = [task.folder(role) for role in ("ce", "rl", "distilled") if task.has(role)]
        yield from training_cautions(models, task.folder("selection"))
        yield from empty_model_cautions(task.folder("val_captions"))


def _facts(inputs: Inputs, model: Captioner) -> dict[str, Any]:
    """The user's own data goes by its digest, as its path is no part of a result."""
    lineage, origin = inputs.task.job.lineage, inputs.store_of(Captioner).origin
    own = lineage.get("data.content")
    named = data_name(lineage.get("data.name", "scenes"), None)
    return {
        "Data": f"the study's own, with the digest {own}" if own else named,
        **({"Base": lineage["base"]} if "base" in lineage else {}),
        "Images": ", ".join(f"{len(inputs.corpus.split(name)):,} {name}" for name in SPLITS),
        "Vocabulary": f"{len(model.vocabulary):,} tokens",
        **({"Prompt": lineage["prompt"]} if model.is_chat else {}),
        "Features": origin["backbone"] or "imported: give .npz files in place of pictures",
    }
