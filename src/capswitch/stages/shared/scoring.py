"""Set up the metrics for one split of a study, run them, and write the scores."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

from capswitch.config.job_params import Evaluate
from capswitch.core.digests import file_digest
from capswitch.core.files import read_document, write_document
from capswitch.core.progress import say
from capswitch.metrics import SETTINGS
from capswitch.metrics.availability import model_obstacle
from capswitch.metrics.columns import Columns
from capswitch.metrics.evaluation import Evaluation, ImageTextModel, System
from capswitch.metrics.given_retriever import load_retriever
from capswitch.metrics.scoring import Scored, score_systems
from capswitch.metrics.trained import TrainedMatcher, TrainedRetriever
from capswitch.models.matching.matcher import Matcher
from capswitch.models.matching.retriever import Retriever
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import (
    SCORES,
    STATISTICS,
    Description,
    coco_results,
    read_captions,
)
from capswitch.stages.shared.revisions import run_revision
from capswitch.stages.shared.task import EMBEDDINGS, Task

_SAMPLES = 5
# On validation, only the curves of accuracy against diversity get intervals.
_KEPT_ON_VALIDATION = ("set_cider", "self_cider")


class ScoringParams(Protocol):
    """The part of a stage's `Params` that scoring reads."""

    evaluate: Evaluate
    curve_metrics: list[str] | None

    @property
    def precision(self) -> str | None: ...


def evaluation_of(inputs: Inputs, params: ScoringParams, split: str) -> Evaluation:
    """Return all that metrics need to score captions of this split."""
    task, settings = inputs.task, params.evaluate.settings
    examples = inputs.corpus.split(split)
    images = None
    if task.has("images"):
        pictures = task.pictures(inputs.ids(split))
        images = [pictures.get(example.id) for example in examples]
    matcher = None
    if task.has("matcher"):
        grounding = TrainedMatcher(inputs.model(Matcher, "matcher"), inputs.store, inputs.device)
        matcher = (_signature(task, "matcher"), grounding)
    retriever = _retriever(inputs, settings)
    return Evaluation(
        examples,
        tokenizer=task.job.lineage.get("vocabulary.tokenizer", "words"),
        training_counts=Counter(inputs.corpus.words("train")),
        images=images,
        settings=settings | _revisions(task, settings),
        places=task.context.places,
        cache=EMBEDDINGS,
        device=inputs.device.type,
        precision=params.precision or "float32",
        retriever=retriever,
        matcher=matcher,
    )


def _retriever(inputs: Inputs, settings: Mapping[str, Any]) -> tuple[str, ImageTextModel]:
    """Return the user's retriever or else the study's, after its name in signatures."""
    if settings.get("retriever"):
        places = inputs.task.context.places
        file = places[settings["retriever"]]
        vocabulary = places.get(settings.get("retriever_vocabulary", ""))
        return load_retriever(file, vocabulary, str(inputs.device), EMBEDDINGS)
    trained = TrainedRetriever(inputs.model(Retriever, "retriever"), inputs.store, inputs.device)
    return _signature(inputs.task, "retriever"), trained


def _signature(task: Task, role: str) -> str:
    """Return the name by which scores cite a model that the study has trained."""
    return f"own-{role}@{file_digest(task.file(role))[:8]}"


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


def score_decoded(task: Task, params: ScoringParams) -> None:
    """Score every system of the input `captions`, and write the scores."""
    folder = task.folder("captions")
    decoded = read_document(folder / "systems.json", "systems")
    evaluation = evaluation_of(Inputs(task), params, decoded["split"])
    systems: dict[str, System] = {}
    by_method: dict[str, System] = {}
    for name, description in decoded["systems"].items():
        system = read_captions(folder, name, evaluation.ids, by_method.get(description["base"]))
        systems[name] = by_method[description["method"]] = system
    scored = score_captions(params, evaluation, systems)
    write_scores(task, evaluation, systems, decoded["systems"], scored)


def score_captions(
    params: ScoringParams, evaluation: Evaluation, systems: Mapping[str, System]
) -> Scored:
    return score_systems(evaluation, params.evaluate.metrics, systems, params.curve_metrics)


def score_entries(
    evaluation: Evaluation,
    systems: Mapping[str, System],
    descriptions: Mapping[str, Description],
    scored: Scored,
) -> dict[str, Any]:
    """Return each scored system's entry, as `read_scores` will."""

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
    descriptions: Mapping[str, Description],
    scored: Scored,
) -> None:
    """Write scores.json, and statistics.json with what each image adds to a score."""
    for metric, reason in scored.unavailable.items():
        say(f"{task.job.id}: {metric} stays empty: {reason}")
    # These are tried again once what stops them has gone. A model that fails to load has failed
    # the job by now, and any other cause would only come again.
    task.notes["unavailable"] = list(task.context.missing_metrics(task.job, scored.unavailable))
    scores = {
        "systems": score_entries(evaluation, systems, descriptions, scored),
        "human_curve": {point: _values(columns) for point, columns in scored.human.items()},
        "unavailable": scored.unavailable,
    }
    write_document(task.out / SCORES, "scores", scores)

    def kept(columns: Columns) -> dict[str, Any]:
        is_test = task.job.stage == "score_test"
        keys = (key for key in columns if is_test or key in _KEPT_ON_VALIDATION)
        return {key: columns[key].to_dict() for key in keys}

    statistics = {
        "ids": evaluation.ids,
        "systems": {name: kept(columns) for name, columns in scored.columns.items()},
        "human_curve": {point: kept(columns) for point, columns in scored.human.items()},
    }
    write_document(task.out / STATISTICS, "statistics", statistics, indent=None)


def _values(columns: Columns) -> dict[str, float]:
    return {key: column.value for key, column in columns.items()}
