"""Set up the metrics for one split of a study, run them, and write the scores."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capswitch.core.digests import file_digest
from capswitch.core.files import read_document, write_document
from capswitch.core.progress import say
from capswitch.metrics import SETTINGS
from capswitch.metrics.availability import model_obstacle
from capswitch.metrics.columns import Columns
from capswitch.metrics.evaluation import Evaluation, ImageTextModel, System
from capswitch.metrics.own_retriever import OwnRetriever
from capswitch.metrics.scoring import Scored, score_systems
from capswitch.metrics.trained import TrainedMatcher, TrainedRetriever
from capswitch.models.matching.matcher import Matcher
from capswitch.models.matching.retriever import Retriever
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import SCORES, STATISTICS, coco_results, read_captions
from capswitch.stages.shared.revisions import run_revision
from capswitch.stages.shared.task import EMBEDDINGS, Task

_SAMPLES = 5
# On validation, only the curves of accuracy against diversity get intervals.
_KEPT_ON_VALIDATION = ("set_cider", "self_cider")


def evaluation_of(inputs: Inputs, split: str) -> Evaluation:
    task, examples = inputs.task, inputs.corpus.split(split)
    settings, images, matcher = task.params.evaluate, None, None

    def trained(role: str) -> str:
        return f"own-{role}@{file_digest(task.file(role))[:8]}"

    if task.has("images"):
        found = task.pictures(inputs.ids(split))
        images = [found.get(example.id) for example in examples]
    if task.has("matcher"):
        grounding = TrainedMatcher(inputs.model(Matcher, "matcher"), inputs.store, inputs.device)
        matcher = (trained("matcher"), grounding)
    retriever: tuple[str, ImageTextModel]
    if own := settings.retriever:
        retriever = (own, OwnRetriever(Path(task.context.places[own]), str(inputs.device)))
    else:
        model = inputs.model(Retriever, "retriever")
        retriever = (trained("retriever"), TrainedRetriever(model, inputs.store, inputs.device))
    values = settings.pick(sorted(settings.model_fields_set - {"metrics"}))
    return Evaluation(
        examples,
        tokenizer=task.job.lineage.get("vocabulary.tokenizer", "words"),
        training_counts=Counter(inputs.corpus.words("train")),
        images=images,
        settings=values | _revisions(task, values),
        places=task.context.places,
        cache=EMBEDDINGS,
        device=inputs.device.type,
        precision=getattr(task.params, "precision", "float32"),
        retriever=retriever,
        matcher=matcher,
    )


def _revisions(task: Task, settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings that hold each metric's model to the revision that all rows share."""
    revisions = {}
    for key in SETTINGS:
        name = settings.get(key) if key.endswith("_model") else None
        if name is None or model_obstacle(task.context.place(name)):
            continue
        if revision := run_revision(task, name, key):
            revisions[f"{key}_revision"] = revision
    return revisions


def score_decoded(task: Task) -> None:
    folder = task.folder("captions")
    decoded = read_document(folder / "systems.json", "systems")
    evaluation = evaluation_of(Inputs(task), decoded["split"])
    systems: dict[str, System] = {}
    by_method: dict[str, System] = {}
    for name, description in decoded["systems"].items():
        captions = read_captions(folder, name, evaluation.ids, by_method.get(description["base"]))
        systems[name] = by_method[description["method"]] = captions
    write_scores(task, evaluation, systems, decoded["systems"])


def score_captions(task: Task, evaluation: Evaluation, systems: Mapping[str, System]) -> Scored:
    params = task.params
    return score_systems(evaluation, params.evaluate.metrics, systems, params.curve_metrics)


def entries(
    evaluation: Evaluation,
    systems: Mapping[str, System],
    descriptions: Mapping[str, Any],
    scored: Scored,
) -> dict[str, Any]:
    def samples(system: System) -> list[dict[str, Any]]:
        captions = system.captions or [group[0] for group in system.sets]
        return coco_results(evaluation.ids, captions)[:_SAMPLES]

    return {
        name: {
            "system": descriptions[name],
            "scores": _values(columns),
            "signatures": {key: column.signature for key, column in columns.items()},
            "samples": samples(systems[name]),
        }
        for name, columns in scored.columns.items()
    }


def write_scores(
    task: Task,
    evaluation: Evaluation,
    systems: Mapping[str, System],
    descriptions: Mapping[str, Any],
    scored: Scored | None = None,
) -> None:
    scored = scored or score_captions(task, evaluation, systems)
    for metric, reason in scored.unavailable.items():
        say(f"{task.job.id}: {metric} stays empty: {reason}")
    # These are tried again once what stops them has gone. A model that fails to load has failed
    # the job by now, and any other cause would only come again.
    task.notes["unavailable"] = list(task.context.missing_metrics(task.job, scored.unavailable))
    body: dict[str, Any] = {"systems": entries(evaluation, systems, descriptions, scored)}
    body["human_curve"] = {point: _values(columns) for point, columns in scored.human.items()}
    write_document(task.out / SCORES, "scores", body | {"unavailable": scored.unavailable})

    def stored(by_name: Mapping[str, Columns]) -> dict[str, Any]:
        whole = task.job.stage == "score_test"
        return {
            name: {k: c.to_dict() for k, c in columns.items() if whole or k in _KEPT_ON_VALIDATION}
            for name, columns in by_name.items()
        }

    body = {"ids": evaluation.ids, "systems": stored(scored.columns)}
    write_document(
        task.out / STATISTICS, "statistics", body | {"human_curve": stored(scored.human)}, None
    )


def _values(columns: Columns) -> dict[str, float]:
    return {key: column.value for key, column in columns.items()}
