"""CIDErBtw (Wang et al. 2020): a reference counts for less if it also fits similar images."""

from typing import Any

import torch
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, Sentences, Split
from capswitch.models.matching.retriever import Retriever
from capswitch.training.objective import Setup
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.objectives.self_critical import SelfCritical
from capswitch.training.rewards.cider import CiderReward, WeightedCider
from capswitch.training.rewards.reward import WeightedSum

_SIMILAR_IMAGES = 5
_BATCH_SIZE = 128


@objective(
    "cider_btw",
    label="CIDErBtw",
    version=1,
    needs=("similar_images",),
    pretraining=("weighted_ce", "lambda_w", "alpha_w"),
)
class CiderBtw(SelfCritical):
    """SCST on weighted CIDEr, less `alpha_r` times the CIDEr against similar images' references.

    A reference weighs `lambda_w`, less up to `alpha_w` for the one that fits those images best.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        lambda_w: Weight = 1.5,
        alpha_w: Weight = 0.5,
        alpha_r: Weight = 0.0,
    ) -> None:
        stored = setup.similar_images()
        scores = stored["between"]  # [images, references], from `reference_cider_against_similar`
        highest = scores.amax(1, keepdim=True) + 1e-8
        self.reference_weights = lambda_w - alpha_w * scores / highest
        reward = WeightedSum(
            (1.0, WeightedCider(self.reference_weights)),
            (-alpha_r, SimilarImagesCider(stored["similar"])),
        )
        super().__init__(reward, **setup.rl)
        self.setup = setup

    def weighted_ce(self) -> CrossEntropy:
        """Return the objective of the CE stage, which weighs the references in the same way."""
        return WeightedCrossEntropy(self.reference_weights, **self.setup.ce)


class SimilarImagesCider(CiderReward):
    """The mean CIDEr-D against the references of the `similar` images, [training images, 5]."""

    def __init__(self, similar: Tensor) -> None:
        self.similar = similar

    def __call__(self, samples: Sentences, batch: Batch) -> Tensor:
        return _cider_against_similar(self, samples, self.similar[batch.images])


class WeightedCrossEntropy(CrossEntropy):
    """Cross-entropy with `weights`, [training images, references], on the captions."""

    def __init__(self, weights: Tensor, **options: Any) -> None:
        super().__init__(**options)
        self.weights = weights

    def reduce(self, losses: Tensor, batch: Batch) -> Tensor:
        caption_weights = self.weights[batch.images].gather(1, torch.tensor(batch.picks))
        target_weights = batch.captions.spread(to_device(caption_weights, losses.device))
        return (target_weights * losses).mean()


@torch.no_grad()
def similar_images(model: Retriever, split: Split) -> Tensor:
    """Return, for each image, the 5 others whose captions fit it best: [images, 5]."""
    texts = [[text] for example in split.examples for text in example.tokenized]
    chunks = []
    for start in range(0, len(texts), _BATCH_SIZE):
        captions = model.tokenize(texts[start : start + _BATCH_SIZE], split.device)
        chunks.append(model.embed_captions(captions)[:, 0])
    caption_embeddings = torch.cat(chunks)
    counts = torch.tensor([len(example.tokenized) for example in split.examples])
    image_of_caption = torch.arange(len(split)).repeat_interleave(counts).to(split.device)

    similar = []
    for batch_index, regions in enumerate(split.in_order(_BATCH_SIZE)):
        cosines = model.embed_images(regions) @ caption_embeddings.T  # [batch, all captions]
        best_cosines = cosines.new_full((len(cosines), len(split)), -torch.inf)  # [batch, images]
        best_cosines.scatter_reduce_(1, image_of_caption.expand_as(cosines), cosines, "amax")
        best_cosines.diagonal(batch_index * _BATCH_SIZE).fill_(-torch.inf)  # not the image itself
        similar.append(best_cosines.topk(min(_SIMILAR_IMAGES, len(split) - 1)).indices)
    return torch.cat(similar).cpu()


def reference_cider_against_similar(batches: Batches, similar: Tensor) -> Tensor:
    """Return each reference's mean CIDEr-D against the references of the `similar` images.

    The result is [images, references], and 0 where an image has fewer references.
    """
    reward = CiderReward()
    reward.prepare(batches)
    examples = batches.split.examples
    scores = torch.zeros(len(examples), max(len(example.tokenized) for example in examples))
    for images in torch.arange(len(examples)).split(_BATCH_SIZE):
        references = reward.references(images.tolist())
        batch_scores = _cider_against_similar(reward, references, similar[images])
        scores[images, : batch_scores.shape[1]] = batch_scores.cpu()
    return scores


def _cider_against_similar(reward: CiderReward, captions: Sentences, similar: Tensor) -> Tensor:
    """Return each caption's mean CIDEr-D against all references of its image's similar ones.

    `similar` is [images, 5], and the result [images, captions].
    """
    tokens, lengths = reward.references(similar.flatten().tolist())
    lengths = lengths.view(len(similar), -1)  # [images, 5 * references]
    return reward.cider(captions, Sentences(tokens.view(*lengths.shape, -1), lengths))
