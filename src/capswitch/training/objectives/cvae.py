"""CVAE and GMM-CVAE (Wang et al. 2017): other latents give other captions."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from capswitch.core.devices import send
from capswitch.core.param_types import Weight
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, Forced, Regions, Split
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.sampling import draw, greedy
from capswitch.models.architectures.cvae import Cvae
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Objective, Outcome, Setup


def gaussian_kl(mean: Tensor, log_deviation: Tensor, prior_mean: Tensor, prior: float) -> Tensor:
    """From a diagonal Gaussian to one whose deviation is `prior`, summed over the last axis."""
    log_ratio = log_deviation - math.log(prior)
    return (((2 * log_ratio).exp() + ((mean - prior_mean) / prior) ** 2 - 1) / 2 - log_ratio).sum(
        -1
    )


class Posterior(nn.Module):
    """An LSTM reads the image and a caption into a Gaussian, with a head for each component."""

    def __init__(self, body: Cvae) -> None:
        super().__init__()
        (words, size), (components, latent) = body.words.weight.shape, body.means.shape
        self.words, self.image = nn.Embedding(words, size), nn.Linear(body.hidden_size, size)
        self.lstm = nn.LSTM(size, body.hidden_size, batch_first=True)
        self.heads = nn.Linear(body.hidden_size, components * 2 * latent)
        self.components = components

    def forward(self, image: Tensor, captions: Forced, component: Tensor) -> Tensor:
        """[2, captions, latent]: the mean and the log-deviation, both relative to the prior's."""
        words = self.words(captions.inputs[:, 0, 1:])
        read, _ = self.lstm(torch.cat([self.image(image)[:, None], words], 1))
        lengths = captions.total(torch.ones_like(captions.targets))
        last = read.take_along_dim(lengths[..., None] - 1, 1)[:, 0]
        heads: Tensor = self.heads(last).float().view(len(last), self.components, 2, -1)
        return heads[torch.arange(len(last), device=last.device), component].transpose(0, 1)


def _body(model: Captioner) -> Cvae:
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
    def __init__(self, setup: Setup, *, spread: Weight = 1.0, kl_weight: Weight = 0.1) -> None:
        self.spread, self.kl_weight = spread, kl_weight

    def trained_with(self, model: Captioner) -> list[Tensor]:
        self.posterior = Posterior(_body(model)).to(model.output.weight.device)
        return list(self.posterior.parameters())

    def components(self, body: Cvae, image: Tensor, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """One for each caption, and the loss of the layer that must tell them without captions."""
        return image.new_zeros(batch.captions.lengths.numel(), dtype=torch.long), 0.0

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        body, captions, width = _body(model), batch.captions.apart(), len(batch.picks[0])
        image, deviation = body.pooled(batch.regions), body.prior_deviation
        component, detection = self.components(body, image, batch)
        shift, log_scale = self.posterior(image.repeat_interleave(width, 0), captions, component)
        prior_mean = body.means[component]
        mean, log_deviation = prior_mean + deviation * shift, log_scale + math.log(deviation)
        latents = mean + log_deviation.exp() * torch.randn_like(mean)
        hidden = body(batch.regions.repeated(width)._replace(latents=latents), captions)
        surprise = cross_entropy(model.classifier(hidden), captions.targets)
        kl = gaussian_kl(mean, log_deviation, prior_mean, deviation)
        # Both are sums over a caption, here divided by the batch's words.
        loss = surprise + self.kl_weight * kl.sum() / len(hidden) + detection
        return Outcome(loss, {"surprise": surprise, "kl": kl.mean()}, len(hidden))

    def draw_set(self, model: Captioner, regions: Regions, count: int, **options: Any) -> Decoded:
        """Each caption is the greedy one for a draw from the prior, widened by `spread`."""
        body, regions = _body(model), regions.repeated(count)
        means = body.means[draw(body.components(body.pooled(regions)))]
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
    def __init__(self, setup: Setup, *, spread: Weight = 1.0, kl_weight: Weight = 0.1) -> None:
        super().__init__(setup, spread=spread, kl_weight=kl_weight)

    def prepare(self, model: Captioner, batches: Batches) -> None:
        shares = object_shares(batches.split, len(_body(model).means))
        self.shares = shares.to(batches.split.device)

    def components(self, body: Cvae, image: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        shares = self.shares[send(torch.tensor(batch.images), image.device)]
        drawn = draw(shares.log().repeat_interleave(len(batch.picks[0]), 0))
        return drawn, cross_entropy(body.components(image).float(), shares)


def object_shares(split: Split, objects: int) -> Tensor:
    """[images, objects], each row summing to 1. Any data set and language can give these.

    The objects are the words that depend most on the image: those which two references of one image
    share more often than two of any images do.
    """
    counts = [Counter(n for own in split.encoded(i) for n in set(own)) for i in range(len(split))]
    single, double = np.zeros((2, max(objects, len(split.vocabulary))))
    for example, own in zip(split.examples, counts, strict=True):
        references = len(example.tokenized)
        for word, count in own.items():
            single[word] += count / references
            double[word] += (
                count / references * ((count - 1) / (references - 1) if references > 1 else 1)
            )
    words = np.argsort(single**2 / len(split) - double, kind="stable")[:objects].tolist()
    has = torch.tensor([[word in own for word in words] for own in counts], dtype=torch.float32)
    has[~has.any(1)] = 1
    return has / has.sum(1, keepdim=True)
