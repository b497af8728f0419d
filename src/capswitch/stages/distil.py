"""Stage `distil`: rerank the training images once, and teach those choices to the captioner."""

import copy
import time
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from capswitch.core.files import write_document
from capswitch.data.corpus import Corpus
from capswitch.decoding.captions import caption_split
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.evaluation import System as Captions
from capswitch.metrics.scoring import score_systems
from capswitch.models.captioner import Captioner
from capswitch.models.matching.retriever import Listener
from capswitch.stages.decode_test import choose, chosen_reranked, own_bounds
from capswitch.stages.shared.generate import (
    described,
    generate,
    generate_all,
    generate_reranked,
    search_of,
)
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.outputs import list_systems, read_captions, read_scores, write_captions
from capswitch.stages.shared.scoring import evaluation_of, write_scores
from capswitch.stages.shared.systems import System, chosen_switch
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import train
from capswitch.switch.selection import DISTILLED, Bounds, choose_cell
from capswitch.training.objective import Objective
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.guided import GuidedCrossEntropy
from capswitch.training.validation import greedy_scores

_TEACHER = "teacher"  # its captions of the training images
_WATCHED = ("r_at_1", "cider", "chair_i")


def run(task: Task) -> None:
    inputs, params, started = Inputs(task), task.params, time.monotonic()
    teacher, _ = chosen_reranked(task, chosen_switch(inputs))
    lessons, model = _with_captions_of(teacher, inputs), teacher.model
    generic = model.towards(model.state_dict(), 0)
    with torch.no_grad():
        for own, turned in zip(model.classifier, teacher.classifier, strict=True):
            own.copy_(turned)
    split, steps = inputs.split("val", model), params.decode.max_steps
    validate = partial(greedy_scores, split=split, max_steps=steps)
    how: dict[str, Any] = {"seed": params.seed, "stream": "distil", "precision": params.precision}
    train(lessons, model, _objective(inputs), validate, params.distil, keep_last=True, **how)
    task.notes["training_seconds"] = round(time.monotonic() - started, 1)

    evaluation, bounds = evaluation_of(inputs, "val"), own_bounds(task)
    mixed = partial(generic.towards, model.state_dict())
    tried = {str(n): _scores(inputs, evaluation, bounds, mixed(n)) for n in params.distil.share}
    share = float(choose_cell(tried, bounds))
    model, task.notes["shares"] = mixed(share).eval(), tried
    model.save(task.out, inputs.store_of(Captioner).origin)

    description = teacher.description | {"method": DISTILLED, "decoder": params.decode.decoder}
    description["settings"] = teacher.description["settings"] | {"share": share}
    student = System(DISTILLED, description, model, model.classifier)
    base = read_captions(task.folder("captions"), "rl", evaluation.ids)
    captions = replace(generate(inputs, student, "val"), base=base)
    write_captions(task.out, DISTILLED, evaluation.ids, captions)
    write_scores(task, evaluation, {DISTILLED: captions}, {DISTILLED: described(inputs, student)})
    remedy = "Add lower values to distil.share, or raise select.reranked_cider_loss."
    chosen, warnings = choose(task, read_scores(task.out), bounds, remedy=remedy)
    write_document(
        task.out / "selection.json", "selection", {"chosen": chosen, "warnings": warnings}
    )
    tested = generate_all(inputs, [student], "test", task.out / "test")
    list_systems(task.out / "test", "test", tested)


def _objective(inputs: Inputs) -> Objective[Captioner]:
    if not (guidance := inputs.params.distil.guidance):
        return CrossEntropy()
    listener = inputs.model(Listener, "listener")
    return GuidedCrossEntropy(listener, inputs.split("train", listener), guidance)


def _with_captions_of(teacher: System, inputs: Inputs) -> Inputs:
    """The teacher's best captions stand in for the training images' references."""
    folder, ids = inputs.task.out, inputs.ids("train")
    said = read_captions(folder, _TEACHER, ids)
    if not said.sets:  # or else this job has been interrupted
        distil = inputs.params.distil
        longer = distil.model_dump(include={"length_weight"}, exclude_none=True)
        settings, count = [teacher.description["settings"] | longer], distil.captions_per_image
        (said,) = generate_reranked(
            inputs, teacher.model, teacher.classifier, "train", settings, count
        )
        said = Captions([], [], sets=said.sets or [[each] for each in said.captions])
        write_captions(folder, _TEACHER, ids, said)
    taught = [
        replace(example, tokenized=list(filter(None, best)) or example.tokenized)
        for example, best in zip(inputs.corpus.split("train"), said.sets, strict=True)
    ]
    lessons = copy.copy(inputs)
    lessons.corpus = Corpus(taught)
    return lessons


def _scores(
    inputs: Inputs, evaluation: Evaluation, bounds: Bounds, model: Captioner
) -> dict[str, float]:
    """Only those by which a cell is chosen."""
    split, search = inputs.split("val", model), search_of(inputs, model.classifier)
    said = caption_split(model.eval(), split, search, inputs.params.decode.batch_size)
    metrics = ["cider", "retrieval", *["chair"] * (bounds.chair_i is not None)]
    columns = score_systems(evaluation, metrics, {"": Captions(said, said)}).columns[""]
    return {key: column.value for key, column in columns.items() if key in _WATCHED}
