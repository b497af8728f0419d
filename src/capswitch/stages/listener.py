"""Stage `listener`: the model that helps `reranked` to choose. It measures nothing."""

from __future__ import annotations

import math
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
    from capswitch.models.matching.retriever import Listener
    from capswitch.stages.shared.inputs import Inputs

VERSION = 1
ISOLATED = True


class Params(Section):
    vocabulary: WordLimit
    listener: schema.Listener


def select(study: Study) -> Params:
    section = study.params.listener
    text_encoder = study.by_content(section.text_encoder)
    return Params(
        vocabulary=study.word_limit,
        listener=part_of(section, schema.Listener, text_encoder=text_encoder),
    )


def run(params: Params, task: Task) -> None:
    import torch

    from capswitch.metrics.trained import TrainedRetriever
    from capswitch.stages.shared.inputs import Inputs
    from capswitch.stages.shared.train import train
    from capswitch.training.objectives.contrastive import Contrastive, pooled_recall

    inputs, settings = Inputs(task), params.listener
    # The listener keeps these training images, and judges how well a caption tells one from them.
    train_ids = inputs.ids("train")
    negatives = train_ids[:: math.ceil(len(train_ids) / settings.rivals)]
    torch.manual_seed(settings.seed)
    model = _new_listener(params, inputs, len(negatives))
    validate = partial(pooled_recall, split=inputs.split("val", model))
    objective = Contrastive(temperature=settings.temperature)
    train(
        inputs,
        model,
        objective,
        validate,
        settings,
        seed=settings.seed,
        stream="listener",
        max_words=params.vocabulary.max_words,
    )
    embedded = TrainedRetriever(model.eval(), inputs.store, inputs.device).embed_images(negatives)
    model.rivals.copy_(torch.from_numpy(embedded))
    model.save(task.out, inputs.store.origin)


def _new_listener(params: Params, inputs: Inputs, negative_count: int) -> Listener:
    """Return a listener to train. With a text encoder, it starts from that encoder's vectors."""
    from capswitch.models.matching.retriever import Listener

    settings, max_words = params.listener, params.vocabulary.max_words
    sizes = settings.pick(["hidden_size", "dropout", "temperature"])
    sizes |= {"feature_size": inputs.store.size, "rivals": negative_count}
    if settings.text_encoder is None:
        return Listener(inputs.vocabulary(), **sizes)
    from capswitch.models.matching.text_encoder import TextEncoder  # brings transformers

    name, key = settings.text_encoder, "listener.text_encoder"
    revision = job_revision(inputs.task, name, key)
    encoder = TextEncoder(inputs.task.context.place(name), key, revision)
    model = Listener(inputs.vocabulary(), **sizes, text_size=encoder.size).to(inputs.device)
    model.init_words(encoder, inputs.device)
    batches = inputs.single_captions("train", model, settings.batch_size, max_words)
    model.align(batches, inputs.task.job.id)
    return model
