"""Stage `listener`: the model that helps `reranked` to choose. It measures nothing."""

from functools import partial

import torch

from capswitch.metrics.trained import TrainedRetriever
from capswitch.models.listener import Listener
from capswitch.pipeline.job import Task
from capswitch.pipeline.steps.fitting import fit
from capswitch.pipeline.steps.inputs import Inputs
from capswitch.training.contrastive import Contrastive, pooled_recall


def train_listener(task: Task) -> None:
    inputs, settings = Inputs(task), task.params["listener"]
    examples = inputs.corpus.split("train")
    rivals = [example.id for example in examples[:: -(-len(examples) // settings["rivals"])]]
    torch.manual_seed(settings["seed"])
    sizes = {key: settings[key] for key in ("hidden_size", "dropout", "temperature")}
    model = Listener(inputs.vocabulary(), inputs.store.size, **sizes, rivals=len(rivals))
    validate = partial(pooled_recall, split=inputs.split("val", model))
    fit(inputs, model, Contrastive, validate, settings["seed"])
    embedded = TrainedRetriever(model.eval(), inputs.store, inputs.device).embed_images(rivals)
    model.rivals.copy_(torch.from_numpy(embedded))
    model.save(task.out, inputs.store.origin)
