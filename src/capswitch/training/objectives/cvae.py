"""CVAE and GMM-CVAE (Wang et al. 2017): other latents give other captions."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from capswitch.core.devices import to_device
from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, ForcedCaptions, Regions, Split
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.sampling import draw, greedy
from capswitch.models.architectures.cvae import Cvae
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Objective, Outcome, Setup


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_mean: Tensor, prior_std: float) -> Tensor:
    """Return KL(diagonal Gaussian || isotropic prior), summed over the last axis."""
    log_std_ratio = log_std - math.log(prior_std)
    variance_ratio = (2 * log_std_ratio).exp()
    squared_distance = ((mean - prior_mean) / prior_std) ** 2
    return ((variance_ratio + squared_distance - 1) / 2 - log_std_ratio).sum(-1)


class Posterior(nn.Module):
    """An LSTM reads the image and a caption into a Gaussian, with a head for each component."""

    def __init__(self, body: Cvae) -> None:
        super().__init__()
        vocabulary_size, embedding_size = body.words.weight.shape
        self.component_count, latent_size = body.means.shape
        self.words = nn.Embedding(vocabulary_size, embedding_size)
        self.image = nn.Linear(body.hidden_size, embedding_size)
        self.lstm = nn.LSTM(embedding_size, body.hidden_size, batch_first=True)
        self.heads = nn.Linear(body.hidden_size, self.component_count * 2 * latent_size)

    def forward(self, images: Tensor, captions: ForcedCaptions, components: Tensor) -> Tensor:
        """Return the mean and the log-std, both relative to the prior's: [2, captions, latent].

        Each caption has a pooled image, [captions, hidden], and a component's index, [captions].
        """
        embeddings = self.words(captions.inputs[:, 0, 1:])
        # The image takes the place of the start token.
        outputs, _ = self.lstm(torch.cat([self.image(images)[:, None], embeddings], 1))
        lengths = captions.total(torch.ones_like(captions.targets))
        last_outputs = outputs.take_along_dim(lengths[..., None] - 1, 1)[:, 0]
        rows = torch.arange(len(last_outputs), device=last_outputs.device)
        gaussians: Tensor = self.heads(last_outputs).float()
        gaussians = gaussians.view(len(rows), self.component_count, 2, -1)
        return gaussians[rows, components].transpose(0, 1)


def _cvae_body(model: Captioner) -> Cvae:
    """Return the model's body, with its type narrowed."""
    assert isinstance(model.body, Cvae)
    return model.body


@objective(
    "cvae",
    label="CVAE",
    version=1,
    select="human_curve",
    architecture="cvae",
    sampling=("draw_set", "spread"),
)
class LowerBound(Objective[Captioner]):
    """The negative evidence lower bound (ELBO), with a single Gaussian as the prior."""

    def __init__(self, setup: Setup, *, spread: Weight = 1.0, kl_weight: Weight = 0.1) -> None:
        self.spread = spread
        self.kl_weight = kl_weight

    def trained_with(self, model: Captioner) -> list[Tensor]:
        """Create the posterior, which only training needs, and return its weights."""
        self.posterior = Posterior(_cvae_body(model)).to(model.output.weight.device)
        return list(self.posterior.parameters())

    def choose_components(
        self, body: Cvae, images: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor | float]:
        """Return a component of the prior for each caption, and the loss of predicting them.

        The body must predict them from the image, as it has no caption when it decodes.
        """
        caption_count = batch.captions.lengths.numel()
        return images.new_zeros(caption_count, dtype=torch.long), 0.0

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        body = _cvae_body(model)
        captions = batch.captions.apart()
        captions_per_image = len(batch.picks[0])
        images = body.pooled(batch.regions)
        components, component_loss = self.choose_components(body, images, batch)

        caption_images = images.repeat_interleave(captions_per_image, 0)
        shift, log_scale = self.posterior(caption_images, captions, components)
        prior_mean = body.means[components]
        prior_std = body.prior_deviation
        mean = prior_mean + prior_std * shift
        log_std = log_scale + math.log(prior_std)
        latents = mean + log_std.exp() * torch.randn_like(mean)

        regions = batch.regions.repeated(captions_per_image)._replace(latents=latents)
        hidden = body(regions, captions)
        nll = cross_entropy(model.classifier(hidden), captions.targets)
        kl = gaussian_kl(mean, log_std, prior_mean, prior_std)
        # The bound sums both over a caption. Here both are divided by the batch's words.
        loss = nll + self.kl_weight * kl.sum() / len(hidden) + component_loss
        return Outcome(loss, {"surprise": nll, "kl": kl.mean()}, len(hidden))

    def draw_set(self, model: Captioner, regions: Regions, count: int, **options: Any) -> Decoded:
        """Return the greedy captions for `count` latents from the prior, widened by `spread`."""
        body = _cvae_body(model)
        regions = regions.repeated(count)
        components = draw(body.component_logits(body.pooled(regions)))
        means = body.means[components]
        latents = means + self.spread * body.prior_deviation * torch.randn_like(means)
        return greedy(model, regions._replace(latents=latents), **options).grouped(count)


@objective(
    "gmm_cvae",
    label="GMM-CVAE",
    version=1,
    select="human_curve",
    architecture="gmm_cvae",
    sampling=("draw_set", "spread"),
)
class MixtureBound(LowerBound):
    """The negative ELBO with a mixture as the prior: a Gaussian for each kind of object."""

    def __init__(self, setup: Setup, *, spread: Weight = 1.0, kl_weight: Weight = 0.1) -> None:
        super().__init__(setup, spread=spread, kl_weight=kl_weight)

    def prepare(self, model: Captioner, batches: Batches) -> None:
        shares = object_shares(batches.split, len(_cvae_body(model).means))
        self.shares = shares.to(batches.split.device)

    def choose_components(self, body: Cvae, images: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Draw one of its image's objects for each caption. The body learns to predict them."""
        shares = self.shares[to_device(torch.tensor(batch.images), images.device)]
        captions_per_image = len(batch.picks[0])
        components = draw(shares.log().repeat_interleave(captions_per_image, 0))
        return components, cross_entropy(body.component_logits(images).float(), shares)


def object_shares(split: Split, object_count: int) -> Tensor:
    """Return [images, objects], where the objects that an image's references name share 1 evenly.

    The objects are the words that depend most on the image: those which two references of one image
    share more often than two of any images do. So they need no labels, in any language.
    """
    size = max(object_count, len(split.vocabulary))
    # The probabilities that one reference has a word, and that two have it, summed over images.
    in_one = np.zeros(size)
    in_two = np.zeros(size)
    words_of_images = []
    for image in range(len(split)):
        references = split.encoded(image)
        counts = Counter(word for reference in references for word in set(reference))
        words_of_images.append(set(counts))
        for word, count in counts.items():
            in_first = count / len(references)
            in_second = (count - 1) / (len(references) - 1) if len(references) > 1 else 1
            in_one[word] += in_first
            in_two[word] += in_first * in_second
    in_two_by_chance = in_one**2 / len(split)
    objects = np.argsort(in_two_by_chance - in_two, kind="stable")[:object_count].tolist()

    rows = [[word in words for word in objects] for words in words_of_images]
    is_named = torch.tensor(rows, dtype=torch.float32)
    is_named[~is_named.any(1)] = 1  # an image with none of the objects could have any
    return is_named / is_named.sum(1, keepdim=True)
