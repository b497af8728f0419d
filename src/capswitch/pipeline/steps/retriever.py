"""Stage `retriever`: the one model that measures R@K for every captioner and seed."""

import torch

from capswitch.metrics.ranking import DEPTHS, own_ranks
from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.retriever import Retriever
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.fitting import fit
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.training.contrastive import Contrastive


def train_retriever(task: Task) -> None:
    inputs, settings = Inputs(task), task.params["retriever"]
    torch.manual_seed(settings["seed"])
    model = Retriever(
        inputs.vocabulary(), inputs.store.size, settings["hidden_size"], settings["dropout"]
    )
    examples = inputs.corpus.split("val")

    def validate(retriever: Retriever) -> dict[str, float]:
        trained = TrainedRetriever(retriever, inputs.store, inputs.device)
        captions = trained.embed_captions([example.tokenized[0] for example in examples])
        images = trained.embed_images([example.id for example in examples])
        ranks, _ = own_ranks(captions, images, range(len(examples)))
        recalls = {f"r_at_{depth}": 100 * float((ranks < depth).mean()) for depth in DEPTHS}
        return {"mean_recall": sum(recalls.values()) / len(recalls), **recalls}

    fit(inputs, model, Contrastive, validate, settings["seed"])
