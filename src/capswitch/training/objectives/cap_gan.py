"""CapGAN (Shetty et al. 2017): a discriminator judges sets of captions, so sameness shows."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from capswitch.core.param_types import Count, Natural, Positive
from capswitch.core.registry import objective
from capswitch.data.batches import Batch, Batches, Regions
from capswitch.decoding.decoder_state import Decoded
from capswitch.decoding.sampling import sample
from capswitch.models.architectures.cap_gan import Generator
from capswitch.models.captioner import Captioner
from capswitch.training.objective import Objective, Outcome, Setup
from capswitch.training.objectives.cross_entropy import CrossEntropy
from capswitch.training.optimiser import Adam

_SET = 5
_SHARPNESS, _SOFTNESS = 3.0, 0.5  # of the Gumbel-softmax: (3 * logits + noise) / 0.5
_KERNELS, _KERNEL_SIZE = 20, 5
_LEAST_ACCURACY, _MOST_SUCCESS = 0.6, 0.45  # outside these, the discriminator trains alone
_MOST_TURNS = 5  # that it then takes on one batch

# Embeddings or tokens [images, _SET, steps, ...], and lengths [images, _SET].
Sets = tuple[Tensor, Tensor]


class Discriminator(nn.Module):
    def __init__(self, vocabulary_size: int, feature_size: int, size: int) -> None:
        super().__init__()
        self.words, self.regions = (
            nn.Embedding(vocabulary_size, size),
            nn.Linear(feature_size, size),
        )
        self.lstm = nn.LSTM(size, size, batch_first=True)
        self.to_image = nn.Linear(size, _KERNELS * _KERNEL_SIZE, bias=False)
        self.to_set = nn.Linear(size, _KERNELS * _KERNEL_SIZE, bias=False)
        self.verdict = nn.Linear(2 * _KERNELS, 1)

    def image(self, regions: Regions) -> Tensor:
        return regions.mean(self.regions(regions.features).tanh())

    def read(self, words: Tensor, lengths: Tensor) -> Tensor:
        """Tokens, or one-hot rows that carry a gradient -> [images, _SET, size]."""
        embedded = words @ self.words.weight if words.is_floating_point() else self.words(words)
        states: Tensor = self.lstm(embedded.flatten(0, 1))[0].unflatten(0, lengths.shape)
        return states.take_along_dim(lengths[..., None, None] - 1, 2)[:, :, 0]

    def forward(self, image: Tensor, captions: Tensor) -> tuple[Tensor, Tensor]:
        """The logit of a set's being real, and how close it lies to the image and to itself."""

        def closeness(kernels: nn.Linear, first: Tensor, second: Tensor) -> Tensor:
            apart: Tensor = (kernels(first) - kernels(second)).float()
            return torch.unflatten(apart, -1, (_KERNELS, -1)).abs().sum(-1).neg().exp()

        to_image = closeness(self.to_image, captions, image[:, None])
        pairs = closeness(self.to_set, captions[:, :, None], captions[:, None])
        features = torch.cat([to_image, (pairs.sum(2) - 1) / (_SET - 1)], -1).mean(1)
        return self.verdict(features)[:, 0].float(), features


@objective(
    "cap_gan",
    label="CapGAN",
    version=1,
    select="human_curve",
    keep_best="last",
    architecture="cap_gan",
    pretraining=("cross_entropy",),
    sampling=("draw_set", "temperature"),
)
class CapGan(Objective[Captioner]):
    def __init__(
        self,
        setup: Setup,
        *,
        temperature: Positive = 0.33,
        d_size: Count = 400,
        d_lr: Positive = 1e-3,
        d_warmup: Natural = 1000,
    ) -> None:
        self.setup, self.max_steps = setup, setup.rl.get("max_steps", 20)
        self.temperature, self.size, self.lr, self.warmup = temperature, d_size, d_lr, d_warmup

    def cross_entropy(self) -> CrossEntropy:
        return CrossEntropy(**self.setup.ce)

    def prepare(self, model: Captioner, batches: Batches) -> None:
        """The discriminator first learns to tell an image's references from another's."""
        self.batches, split = batches, batches.split
        self.judge = Discriminator(len(split.vocabulary), split.store.size, self.size).to(
            split.device
        )
        self.optimiser = Adam(self.judge.parameters(), clip=1.0)
        for step in range(self.warmup):
            batch = batches[step]
            self._teach(batch.regions, self._references(batch), None)

    def state(self) -> dict[str, Tensor]:
        return {**self.judge.state_dict(), **self.optimiser.state_dict()}

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        """The generator's loss. The discriminator takes its turn before, by itself."""
        real, (words, lengths) = self._references(batch), self.generate(model, batch.regions)
        for _ in range(_MOST_TURNS):
            accuracy, success = self._teach(batch.regions, real, (words.argmax(-1), lengths))
            if accuracy > _LEAST_ACCURACY and success < _MOST_SUCCESS:
                break
        image = self.judge.image(batch.regions)
        verdicts, features = self.judge(image, self.judge.read(words, lengths))
        with torch.no_grad():
            _, wanted = self.judge(image, self.judge.read(*real))
        matching = (wanted.mean(0) - features.mean(0)).square().mean()
        loss = matching - functional.logsigmoid(verdicts).mean()
        return Outcome(loss, {"accuracy": accuracy, "success": success, "matching": matching})

    def generate(self, model: Captioner, regions: Regions) -> Sets:
        """Straight-through samples: one-hot in value, and with the softmax's gradient."""
        body, vocabulary, regions = _body(model), model.vocabulary, regions.repeated(_SET)
        memory = body.encode(regions._replace(latents=body.noise(regions)))
        live = torch.ones_like(regions.mask[:, :1])
        lengths, state, words = torch.zeros_like(live, dtype=torch.long), body.start(memory, 1), []
        embedded = body.words(lengths + vocabulary.start)
        for _ in range(self.max_steps):
            hidden, state = body.read(memory, state, embedded)
            logits = _SHARPNESS * model.classifier(hidden)
            words.append(functional.gumbel_softmax(logits, _SOFTNESS, hard=True))
            embedded, lengths = words[-1] @ body.words.weight, lengths + live
            live = live & (words[-1][..., vocabulary.end] < 0.5)
            if live.is_cpu and not live.any():
                break
        return torch.cat(words, 1).unflatten(0, (-1, _SET)), lengths.view(-1, _SET)

    def draw_set(self, model: Captioner, regions: Regions, count: int, **options: Any) -> Decoded:
        regions = regions.repeated(count)
        noisy = regions._replace(latents=_body(model).noise(regions))
        return sample(model, noisy, temperature=self.temperature, **options).grouped(count)

    def _references(self, batch: Batch) -> Sets:
        counts = (len(self.batches.split.examples[image].tokenized) for image in batch.images)
        picks = [torch.randperm(count).repeat(_SET)[:_SET].tolist() for count in counts]
        forced = self.batches.captions(batch.images, picks)
        return forced.padded(forced.targets), forced.total(torch.ones_like(forced.targets))

    def _teach(self, regions: Regions, real: Sets, made: Sets | None) -> tuple[Tensor, Tensor]:
        """One step. Gives its accuracy before that, and the mean credit that it gave to `made`."""
        judge = self.judge
        image, read = judge.image(regions), judge.read(*real)
        true, false = judge(image, read)[0], [judge(image.roll(1, 0), read)[0]]
        false += [judge(image, judge.read(*made))[0]] if made else []
        # Real sets count as much as all the others together.
        loss = -sum(functional.logsigmoid(true) + functional.logsigmoid(-each) for each in false)
        assert isinstance(loss, Tensor)
        gradients = torch.autograd.grad(loss.mean(), self.optimiser.weights)
        self.optimiser.apply([each.contiguous() for each in gradients], self.lr)
        torch.clear_autocast_cache()  # it holds the weights from before this step
        accuracy = torch.cat([true > 0, false[-1] < 0]).float().mean()
        return accuracy, false[-1].detach().sigmoid().mean()


def _body(model: Captioner) -> Generator:
    assert isinstance(model.body, Generator)
    return model.body
