"""Each training image's nearest others, and how well its references fit those too."""

import torch
from torch import Tensor

from capswitch.data.batches import Batches, Sentences, Split
from capswitch.models.retriever import Retriever
from capswitch.training.rewards import CiderReward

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
