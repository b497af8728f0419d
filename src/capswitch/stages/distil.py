"""Stage `distil`: rerank the training images once, and teach those choices to the captioner."""

from __future__ import annotations

import copy
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from capswitch.config import schema
from capswitch.config.job_params import (
    Decode,
    Evaluate,
    Rerank,
    SetSize,
    WordLimit,
    part_of,
)
from capswitch.config.schema import Section
from capswitch.core.files import (
    write_document,
)
from capswitch.core.run_id import RunId
from capswitch.data.corpus import Corpus
from capswitch.metrics.evaluation import Evaluation, System
from capswitch.stages.shared.choosing import choose, reranking_bounds
from capswitch.stages.shared.components import (
    Components,
    chat_versions,
    decoder,
    metrics,
    tuned_model,
)
from capswitch.stages.shared.outputs import (
    list_systems,
    read_captions,
    read_scores,
    write_captions,
)
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Lineage, Task
from capswitch.switch.selection import DISTILLED, Bounds, choose_cell

if TYPE_CHECKING:
    from capswitch.models.captioner import Captioner
    from capswitch.models.classifier import Classifier
    from capswitch.stages.shared.generate import CaptionMaker
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.variants import Variant
    from capswitch.training.objective import Objective

VERSION = 1
_TEACHER = "teacher"  # the name of its captions of the training images
_SCORES_FOR_CHOOSING = ("r_at_1", "cider", "chair_i")


class Distil(schema.Loop):
    share: list[float]
    length_weight: float | None
    guidance: float


class Params(Section):
    model: str
    seed: int
    precision: str
    vocabulary: WordLimit
    decode: Decode
    diversity: SetSize | None = None
    select: schema.Select
    evaluate: Evaluate
    curve_metrics: list[str] | None = None
    rerank: Rerank | None = None
    distil: Distil


def select(study: Study, run: RunId) -> Params:
    return Params(
        model=run.model,
        seed=run.seed,
        precision=study.params.precision,
        vocabulary=study.word_limit,
        decode=study.decode,
        diversity=study.diversity,
        select=study.params.select,
        evaluate=study.evaluate("val"),
        curve_metrics=study.curve_metrics("val"),
        rerank=study.rerank,
        distil=part_of(study.params.distil, Distil),
    )


def other_versions(lineage: Lineage) -> dict[str, int]:
    return chat_versions(lineage)


def components(params: Params, lineage: Lineage) -> Components:
    return (
        tuned_model(params.model, lineage)
        | decoder(params.decode.decoder)
        | metrics(params.evaluate, params.curve_metrics)
    )


def run(params: Params, task: Task) -> None:
    """Train on the reranked captions, mix the result with the RL weights, and caption with it."""
    from capswitch.models.captioner import Captioner
    from capswitch.stages.shared.generate import CaptionMaker
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.scoring import evaluation_of, score_captions, write_scores
    from capswitch.stages.shared.variants import Variant, chosen_reranked, chosen_switch

    inputs = Inputs(task)
    maker = CaptionMaker(inputs, params)
    started = time.monotonic()
    teacher, _ = chosen_reranked(task, chosen_switch(inputs, params.select), params.select)
    taught_inputs = _with_teachers_captions(params, maker, teacher)
    model = teacher.model
    rl_model = model.interpolated(model.state_dict(), 0)  # a copy, as training changes `model`
    _start_from(model, teacher.classifier)
    description = teacher.description.copy()
    del teacher  # frees its classifier
    _train_student(params, inputs, taught_inputs, model)
    task.notes["training_seconds"] = round(time.monotonic() - started, 1)

    # Choose how far to move the RL model's weights towards the student's.
    evaluation = evaluation_of(inputs, params, "val")
    bounds = reranking_bounds(task, params.select)
    assert params.rerank
    rl_model = rl_model.without_stutters(params.rerank.no_stutter)  # and so is each mix
    mix = partial(rl_model.interpolated, model.state_dict())
    scores_by_share = {
        str(share): _scores_for_choosing(params.decode, inputs, evaluation, bounds, mix(share))
        for share in params.distil.share
    }
    task.notes["shares"] = scores_by_share
    share = float(choose_cell(scores_by_share, bounds))
    model = mix(share).eval()
    model.save(task.out, inputs.store_of(Captioner).origin)

    description["method"] = DISTILLED
    description["decoder"] = params.decode.decoder
    description["settings"] = description["settings"] | {"share": share}
    student = Variant(DISTILLED, description, model, model.classifier)
    rl_captions = read_captions(task.folder("captions"), "rl", evaluation.ids)
    systems = {DISTILLED: replace(maker.generate(student, "val"), base=rl_captions)}
    write_captions(task.out, DISTILLED, evaluation.ids, systems[DISTILLED])
    scored = score_captions(params, evaluation, systems)
    write_scores(task, evaluation, systems, {DISTILLED: description}, scored)

    remedy = "Add lower values to distil.share, or raise select.reranked_cider_loss."
    chosen, warnings = choose(task, read_scores(task.out), bounds, remedy=remedy)
    selection = {"chosen": chosen, "warnings": warnings}
    write_document(task.out / "selection.json", "selection", selection)
    list_systems(task.out / "test", "test", maker.write_all([student], "test", task.out / "test"))


def _with_teachers_captions(params: Params, maker: CaptionMaker, teacher: Variant) -> Inputs:
    """Return inputs in which the teacher's best captions are the training images' references."""
    inputs = maker.inputs
    folder, ids = inputs.task.out, inputs.ids("train")
    sets = read_captions(folder, _TEACHER, ids).sets  # an interrupted attempt may have left them
    if not sets:
        assert params.rerank
        weights = dict(teacher.description["settings"])
        if params.distil.length_weight is not None:
            weights["length_weight"] = params.distil.length_weight
        set_size = params.distil.captions_per_image
        (system,) = maker.rerank(
            teacher.model, teacher.classifier, "train", params.rerank, [weights], set_size
        )
        sets = system.sets or [[caption] for caption in system.captions]
        write_captions(folder, _TEACHER, ids, System([], [], sets=sets))
    examples = [
        replace(example, tokenized=list(filter(None, captions)) or example.tokenized)
        for example, captions in zip(inputs.corpus.split("train"), sets, strict=True)
    ]
    taught_inputs = copy.copy(inputs)
    taught_inputs.corpus = Corpus(examples)
    return taught_inputs


def _start_from(model: Captioner, classifier: Classifier) -> None:
    """Give the model the weights of the classifier that proposed the teacher's captions."""
    for parameter, start in zip(model.classifier.detached(), classifier.detached(), strict=True):
        parameter.copy_(start)


def _train_student(params: Params, inputs: Inputs, taught_inputs: Inputs, model: Captioner) -> None:
    """Train the model in place on the teacher's captions."""
    from capswitch.stages.shared.train import train
    from capswitch.training.validation import greedy_scores

    val_split = inputs.split("val", model)
    train(
        taught_inputs,
        model,
        _objective(inputs, params.distil.guidance),
        partial(greedy_scores, split=val_split, max_steps=params.decode.max_steps),
        params.distil,
        seed=params.seed,
        stream="distil",
        max_words=params.vocabulary.max_words,
        precision=params.precision,
        keep_last=True,
    )


def _objective(inputs: Inputs, guidance: float) -> Objective[Captioner]:
    """Return cross-entropy, guided by the listener unless `guidance` is 0."""
    from capswitch.models.matching.retriever import Listener
    from capswitch.training.objectives.cross_entropy import CrossEntropy
    from capswitch.training.objectives.guided import GuidedCrossEntropy

    if not guidance:
        return CrossEntropy()
    listener = inputs.model(Listener, "listener")
    return GuidedCrossEntropy(listener, inputs.split("train", listener), guidance)


def _scores_for_choosing(
    decode: Decode, inputs: Inputs, evaluation: Evaluation, bounds: Bounds, model: Captioner
) -> dict[str, float]:
    """Return those of the model's validation scores by which a cell is chosen."""
    from capswitch.decoding.captions import caption_split
    from capswitch.metrics.scoring import score_systems
    from capswitch.stages.shared.generate import search_batch_size, search_of

    split = inputs.split("val", model)
    search = search_of(decode, model.classifier)
    captions = caption_split(model.eval(), split, search, search_batch_size(decode, model, split))
    metric_names = ["cider", "retrieval"]
    if bounds.chair_i is not None:
        metric_names.append("chair")
    columns = score_systems(evaluation, metric_names, {"": System(captions, captions)}).columns[""]
    return {key: column.value for key, column in columns.items() if key in _SCORES_FOR_CHOOSING}
