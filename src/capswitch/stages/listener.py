"""Stage `listener`: the model that helps `reranked` to choose. It measures nothing."""

from functools import partial

import torch

from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.matching.retriever import Listener
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.task import Task
from capswitch.stages.shared.train import train
from capswitch.training.objectives.contrastive import Contrastive, pooled_recall


def run(task: Task) -> None:
    inputs, settings = Inputs(task), task.params.listener
    examples = inputs.corpus.split("train")
    rivals = [example.id for example in examples[:: -(-len(examples) // settings.rivals)]]
    torch.manual_seed(settings.seed)
    sizes = settings.hidden_size, settings.dropout, settings.temperature
    model = Listener(inputs.vocabulary(), inputs.store.size, *sizes, rivals=len(rivals))
    validate = partial(pooled_recall, split=inputs.split("val", model))
    objective = Contrastive(temperature=settings.temperature)
    train(inputs, model, objective, validate, settings, seed=settings.seed, stream="listener")
    embedded = TrainedRetriever(model.eval(), inputs.store, inputs.device).embed_images(rivals)
    model.rivals.copy_(torch.from_numpy(embedded))
    model.save(task.out, inputs.store.origin)
