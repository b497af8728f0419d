"""Stage `retriever`: the one model that measures R@K for every captioner and seed."""

import torch

from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.retrieval import retrieval_scorer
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
    split = inputs.split("val", model)
    references = [example.tokenized[0] for example in split.examples]

    def validate(retriever: Retriever) -> dict[str, float]:
        recalls = retrieval_scorer(Evaluation(split, retriever))(references)
        return {"mean_recall": sum(recalls.values()) / len(recalls), **recalls}

    fit(inputs, model, Contrastive, validate, settings["seed"])
