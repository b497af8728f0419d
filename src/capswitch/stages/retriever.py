"""Stage `retriever`: the one model that measures R@K for every captioner and seed."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from capswitch.config import schema
from capswitch.config.job_params import (
    WordLimit,
    part_of,
)
from capswitch.config.schema import Section
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.study import Study
from capswitch.stages.shared.task import Task

if TYPE_CHECKING:
    from capswitch.models.matching.retriever import Retriever
    from capswitch.stages.shared.inputs import Inputs

VERSION = 1
ISOLATED = True


class Params(Section):
    vocabulary: WordLimit
    retriever: schema.Retriever


def select(study: Study) -> Params:
    section = study.params.retriever
    text_encoder = study.by_content(section.text_encoder)
    return Params(
        vocabulary=study.word_limit,
        retriever=part_of(section, schema.Retriever, text_encoder=text_encoder),
    )


def run(params: Params, task: Task) -> None:
    import torch

    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.train import train
    from capswitch.training.objectives.contrastive import Contrastive

    inputs, settings = Inputs(task), params.retriever
    torch.manual_seed(settings.seed)
    model = _new_retriever(params, inputs)
    validate = partial(_validation_recalls, inputs)
    objective = Contrastive(temperature=settings.temperature)
    train(
        inputs,
        model,
        objective,
        validate,
        settings,
        seed=settings.seed,
        stream="retriever",
        max_words=params.vocabulary.max_words,
    )


def _validation_recalls(inputs: Inputs, retriever: Retriever) -> dict[str, float]:
    """Return the mean recall and each R@K, for the first caption of each validation image."""
    from capswitch.metrics.retrieval import RECALL_KS, retrieval_ranks
    from capswitch.metrics.trained import TrainedRetriever

    examples = inputs.corpus.split("val")
    trained = TrainedRetriever(retriever, inputs.store, inputs.device)
    captions = trained.embed_captions([example.tokenized[0] for example in examples])
    images = trained.embed_images([example.id for example in examples])
    ranks, _ = retrieval_ranks(captions, images, range(len(examples)))
    recalls = {f"r_at_{depth}": 100 * float((ranks < depth).mean()) for depth in RECALL_KS}
    return {"mean_recall": sum(recalls.values()) / len(recalls), **recalls}


def _new_retriever(params: Params, inputs: Inputs) -> Retriever:
    """Return a retriever to train. With a text encoder, it starts aligned with the images."""
    from capswitch.models.matching.retriever import Retriever

    settings, max_words = params.retriever, params.vocabulary.max_words
    sizes = {"feature_size": inputs.store.size, **settings.pick(["hidden_size", "dropout"])}
    if settings.text_encoder is None:
        return Retriever(inputs.vocabulary(), **sizes)
    from capswitch.models.matching.text_encoder import TextEncoder  # brings transformers

    name, key = settings.text_encoder, "retriever.text_encoder"
    revision = job_revision(inputs.task, name, key)
    encoder = TextEncoder(inputs.task.context.place(name), key, revision)
    model = Retriever(encoder.vocabulary(), **sizes, encoder=encoder)
    batches = inputs.single_captions("train", model, settings.batch_size, max_words)
    model.to(inputs.device).align(batches, inputs.task.job.id)
    return model
