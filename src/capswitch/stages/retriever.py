"""Stage `retriever`: the one model that measures R@K for every captioner and seed."""

import torch

from capswitch.metrics.retrieval import DEPTHS, own_ranks
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.matching.aligned import SentenceRetriever
from capswitch.models.matching.retriever import Retriever
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.revisions import job_revision
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import train
from capswitch.training.objectives.contrastive import Contrastive


def run(task: Task) -> None:
    inputs, settings = Inputs(task), task.params.retriever
    torch.manual_seed(settings.seed)
    model, examples = _new_retriever(inputs), inputs.corpus.split("val")

    def validate(retriever: Retriever) -> dict[str, float]:
        trained = TrainedRetriever(retriever, inputs.store, inputs.device)
        captions = trained.embed_captions([example.tokenized[0] for example in examples])
        images = trained.embed_images([example.id for example in examples])
        ranks, _ = own_ranks(captions, images, range(len(examples)))
        recalls = {f"r_at_{depth}": 100 * float((ranks < depth).mean()) for depth in DEPTHS}
        return {"mean_recall": sum(recalls.values()) / len(recalls), **recalls}

    objective = Contrastive(temperature=settings.temperature)
    train(inputs, model, objective, validate, settings, seed=settings.seed, stream="retriever")


def _new_retriever(inputs: Inputs) -> Retriever:
    settings = inputs.params.retriever
    sizes = {"feature_size": inputs.store.size, **settings.pick(["hidden_size", "dropout"])}
    if settings.text_encoder is None:
        return Retriever(inputs.vocabulary(), **sizes)
    from capswitch.models.matching.text_encoder import TextEncoder  # brings transformers

    name, key = settings.text_encoder, "retriever.text_encoder"
    revision = job_revision(inputs.task, name, key)
    encoder = TextEncoder(inputs.task.context.place(name), key, revision)
    model = SentenceRetriever(encoder.vocabulary(), encoder, **sizes, text_size=encoder.size)
    batches = inputs.single_captions("train", model, settings.batch_size)
    model.to(inputs.device).align(batches, inputs.task.job.id)
    return model
