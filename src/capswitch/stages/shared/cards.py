"""Gather what an export's model cards say, and write them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from capswitch.config.locations import data_name
from capswitch.core.files import write_text
from capswitch.core.registry import DECODERS, registry_of_architecture
from capswitch.core.run_id import RunId
from capswitch.data.corpus import SPLITS, Corpus
from capswitch.metrics.evaluation import Evaluation
from capswitch.models.captioner import Captioner
from capswitch.report.card_snippets import capswitch_snippet, captioner_snippet, chat_snippet
from capswitch.report.estimates import Row
from capswitch.report.model_card import Card, export_card, readable, transformers_card
from capswitch.stages.shared.cautions import (
    base_cautions,
    data_cautions,
    empty_model_cautions,
    length_penalty_cautions,
    score_cautions,
    training_cautions,
)
from capswitch.stages.shared.outputs import read_scores, read_selection, retrained_folder
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.test_results import rows_of_run, with_length_cautions
from capswitch.switch.bundle import BACKBONE, Manifest

_LOCAL_MODEL = "folder:"  # in parameters, the digest of a user's folder starts so


def write_cards(
    task: Task, corpus: Corpus, model: Captioner, manifest: Manifest, backbone: str | None
) -> None:
    """Write the export's README.md, and that of its folder `transformers/` if it has one."""
    card = _card(task, corpus, model, manifest, backbone)
    takes_pictures = backbone is not None
    snippet = capswitch_snippet(
        "picture.jpg" if takes_pictures else "features.npz",
        _plugin_names(model, manifest),
        has_switch=bool(manifest.methods),
    )
    write_text(task.out / "README.md", export_card(card, snippet))

    if not (task.out / "transformers").is_dir():
        return
    max_steps = manifest.decode["max_steps"]
    if model.is_chat:
        has_template = cast(Any, model).chat.has_template
        snippet = chat_snippet(model.settings["prompt"], max_steps, has_template=has_template)
    else:
        snippet = captioner_snippet(max_steps)
    write_text(task.out / "transformers" / "README.md", transformers_card(card, snippet))


def _card(
    task: Task, corpus: Corpus, model: Captioner, manifest: Manifest, backbone: str | None
) -> Card:
    lineage, params = task.job.lineage, task.job.params
    run = RunId(params["model"], params["seed"])
    objective = params.get("method")
    # In the study, a switch on an objective's model is named by both.
    prefix = f"{objective}+" if objective else ""
    unswitched = objective or "rl"
    exported = {unswitched, *(prefix + name for name in manifest.methods)}

    evaluation = Evaluation(corpus.split("test"), manifest.tokenizer)
    rows = {
        row.method: with_length_cautions(task, row, evaluation)
        for row in rows_of_run(task, str(run))
        if row.method in exported
    }
    settings = {prefix + name: values for name, values in manifest.methods.items()}
    if objective:
        (entry,) = read_scores(task.folder("test_scores"), objective).values()
        settings = {objective: entry["system"]["settings"]} | settings

    base = lineage.get("base")
    return Card(
        lineage=lineage,
        # The path is not among the parameters, so that moving the data reruns nothing.
        data_name=data_name(lineage.get("data.name", "scenes"), task.context.data_path),
        base_on_hub=base if base and not base.startswith(_LOCAL_MODEL) else None,
        unswitched=rows[unswitched],
        methods={name: rows[prefix + name] for name in manifest.methods},
        default=manifest.default,
        facts=_facts(lineage, corpus, model, manifest, backbone),
        method_settings=settings,
        cautions=list(dict.fromkeys(_cautions(task, corpus, run, list(rows.values())))),
    )


def _facts(
    lineage: Mapping[str, Any],
    corpus: Corpus,
    model: Captioner,
    manifest: Manifest,
    backbone: str | None,
) -> dict[str, str]:
    """Return the rows of the card's last table. None of them has a user's path."""
    facts = {"Images": ", ".join(f"{len(corpus.split(name)):,} {name}" for name in SPLITS)}
    if base := lineage.get("base"):
        facts["Base"] = "a local model" if base.startswith(_LOCAL_MODEL) else base
    if model.is_chat:
        facts["Prompt"] = model.settings["prompt"]
    if backbone is None:
        facts["Features"] = "imported: give .npz files in place of pictures"
    elif lineage["model"] != "pretrained":  # such a model sees the pictures itself
        is_local = backbone.startswith(_LOCAL_MODEL)
        facts["Features"] = f"the network in {BACKBONE}/" if is_local else backbone
    facts["Vocabulary"] = f"{len(model.vocabulary):,} tokens"
    facts["Seed"] = str(lineage["seed"])
    facts["Decoder"] = f"{manifest.decoder}: {readable(manifest.decode)}"
    return facts


def _cautions(task: Task, corpus: Corpus, run: RunId, rows: Sequence[Row]) -> Iterator[str]:
    """Yield those of the study's cautions that concern this model and its scores."""
    yield from data_cautions(task.folder("corpus"), corpus, task.job.lineage)
    yield from base_cautions(task)
    yield from task.job.params.get("remarks", ())
    yield from score_cautions(task, corpus, pinned=())
    yield from length_penalty_cautions(str(run), rows)
    if objective := task.job.params.get("method"):
        folder = task.folder("compared")
        models = [retrained_folder(task, run, read_selection(folder)["chosen"][objective])]
        yield from training_cautions(models, folder)
    else:
        models = [task.folder(role) for role in ("ce", "rl", "distilled") if task.has(role)]
        yield from training_cautions(models, task.folder("selection"))
        yield from empty_model_cautions(task.folder("val_captions"))


def _plugin_names(model: Captioner, manifest: Manifest) -> list[str]:
    """Return the names of the user's files that declare the model's architecture or decoder."""
    architecture = model.settings["architecture"]
    components = [registry_of_architecture(architecture)[architecture], DECODERS[manifest.decoder]]
    return sorted({Path(each.plugin_file).name for each in components if each.plugin_file})
