"""The retriever's objective: within a batch, each caption picks its image, and the reverse."""

import torch
from torch.nn.functional import cross_entropy

from capswitch.data.batches import Batch
from capswitch.models.retriever import Retriever
from capswitch.training.objective import Objective, Outcome


class Contrastive(Objective[Retriever]):
    def __init__(self, *, temperature: float) -> None:
        self.temperature = temperature

    def __call__(self, model: Retriever, batch: Batch) -> Outcome:
        images = model.embed_images(batch.regions)
        captions = model.embed_captions(batch.captions).transpose(0, 1)
        scores = (captions @ images.T).float() / self.temperature  # [width, captions, images]
        own = torch.arange(len(images), device=images.device).expand(len(scores), -1)
        return Outcome((cross_entropy(scores, own) + cross_entropy(scores.mT, own)) / 2, {})
