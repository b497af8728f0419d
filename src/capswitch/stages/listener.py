"""Stage `listener`: the model that helps `reranked` to choose. It measures nothing."""

from functools import partial

import torch

from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.matching.aligned import WordListener
from capswitch.models.matching.retriever import Listener
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import train
from capswitch.training.objectives.contrastive import Contrastive, pooled_recall


def run(task: Task) -> None:
    inputs, settings = Inputs(task), task.params.listener
    examples = inputs.corpus.split("train")
    rivals = [example.id for example in examples[:: -(-len(examples) // settings.rivals)]]
    torch.manual_seed(settings.seed)
    model = _new_listener(inputs, len(rivals))
    validate = partial(pooled_recall, split=inputs.split("val", model))
    objective = Contrastive(temperature=settings.temperature)
    train(inputs, model, objective, validate, settings, seed=settings.seed, stream="listener")
    embedded = TrainedRetriever(model.eval(), inputs.store, inputs.device).embed_images(rivals)
    model.rivals.copy_(torch.from_numpy(embedded))
    model.save(task.out, inputs.store.origin)


def _new_listener(inputs: Inputs, rivals: int) -> Listener:
    settings = inputs.params.listener
    sizes = settings.pick(["hidden_size", "dropout", "temperature"])
    sizes |= {"feature_size": inputs.store.size, "rivals": rivals}
    if settings.text_encoder is None:
        return Listener(inputs.vocabulary(), **sizes)
    from capswitch.models.matching.text_encoder import TextEncoder  # brings transformers

    name, key = settings.text_encoder, "listener.text_encoder"
    revision = job_revision(inputs.task, name, key)
    encoder = TextEncoder(inputs.task.context.place(name), key, revision)
    model = WordListener(inputs.vocabulary(), **sizes, text_size=encoder.size).to(inputs.device)
    model.learn_words(encoder, inputs.device)
    model.align(inputs.single_captions("train", model, settings.batch_size), inputs.task.job.id)
    return model
