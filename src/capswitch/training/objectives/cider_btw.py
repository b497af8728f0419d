"""CIDErBtw (Wang et al. 2020): a reference counts for less if it also fits similar images."""

from typing import Any

import torch
from torch import Tensor

from capswitch.core.devices import send
from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.core.tensor_files import read_tensors
from capswitch.data.batches import Batch, Batches, Sentences, Split
from capswitch.models.matching.retriever import Retriever
from capswitch.training.files import AID
from capswitch.training.objective import Setup
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward, WeightedCider
from capswitch.training.rewards.reward import WeightedSum


@objective(
    "cider_btw",
    label="CIDErBtw",
    version=1,
    needs=("similar_images",),
    pretraining=("weighted_ce", "lambda_w", "alpha_w"),
)
class CiderBtw(SelfCritical):
    def __init__(
        self,
        setup: Setup,
        *,
        lambda_w: Weight = 1.5,
        alpha_w: Weight = 0.5,
        alpha_r: Weight = 0.0,
    ) -> None:
        stored, _ = read_tensors(setup.aids["similar_images"] / AID, "similar images")
        scores = stored["between"]  # [images, references]
        self.weights = lambda_w - alpha_w * scores / (scores.amax(1, keepdim=True) + 1e-8)
        terms = (1.0, WeightedCider(self.weights)), (-alpha_r, Between(stored["similar"]))
        super().__init__(WeightedSum(*terms), **setup.rl)
        self.setup = setup

    def weighted_ce(self) -> CrossEntropy:
        return WeightedCrossEntropy(self.weights, **self.setup.ce)


class Between(CiderReward):
    """The mean score against the references of the similar images."""

    def __init__(self, similar: Tensor) -> None:
        self.similar = similar

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        return between(self, samples, self.similar[batch.images])


class WeightedCrossEntropy(CrossEntropy):
    def __init__(self, weights: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self.weights = weights

    def total(self, losses: Tensor, batch: Batch) -> Tensor:
        own = send(self.weights[batch.images].gather(1, torch.tensor(batch.picks)), losses.device)
        return (batch.captions.spread(own) * losses).mean()


_SIMILAR = 5
_BATCH_SIZE = 128


@torch.no_grad()
def similar_images(model: Retriever, split: Split) -> Tensor:
    """[images, 5]: the other images that have the caption which best fits this one."""
    texts = [[text] for example in split.examples for text in example.tokenized]
    counts = torch.tensor([len(example.tokenized) for example in split.examples])
    owners = torch.arange(len(split)).repeat_interleave(counts).to(split.device)
    parts = (texts[first : first + _BATCH_SIZE] for first in range(0, len(texts), _BATCH_SIZE))
    captions = torch.cat([model.embed_captions(model.read(n, split.device))[:, 0] for n in parts])
    found = []
    for number, regions in enumerate(split.in_order(_BATCH_SIZE)):
        cosines = model.embed_images(regions) @ captions.T
        best = cosines.new_full((len(cosines), len(split)), -torch.inf)
        best.scatter_reduce_(1, owners.expand_as(cosines), cosines, "amax")
        best.diagonal(number * _BATCH_SIZE).fill_(-torch.inf)
        found.append(best.topk(min(_SIMILAR, len(split) - 1)).indices)
    return torch.cat(found).cpu()


def between(reward: CiderReward, captions: Sentences, similar: Tensor) -> Tensor:
    """Each caption's mean CIDEr-D against all references of its image's similar ones."""
    tokens, lengths = reward.references(similar.flatten().tolist())
    lengths = lengths.view(len(similar), -1)
    return reward.cider(captions, Sentences(tokens.view(*lengths.shape, -1), lengths))


def references_between(batches: Batches, similar: Tensor) -> Tensor:
    """[images, references], and 0 where an image has fewer."""
    reward, examples = CiderReward(), batches.split.examples
    reward.prepare(batches)
    scores = torch.zeros(len(examples), max(len(example.tokenized) for example in examples))
    for images in torch.arange(len(examples)).split(_BATCH_SIZE):
        found = between(reward, reward.references(images.tolist()), similar[images])
        scores[images, : found.shape[1]] = found.cpu()
    return scores
