"""CapGAN (Shetty et al. 2017): a discriminator judges sets of captions, so sameness shows."""

from typing import Any, NamedTuple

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

_SET_SIZE = 5  # how many captions of one image the discriminator judges together
_LOGIT_SCALE = 3.0  # of the logits, before the Gumbel noise is added
_GUMBEL_TEMPERATURE = 0.5
_KERNELS = 20  # learned projections in which the discriminator measures distances
_KERNEL_SIZE = 5
# The discriminator repeats its step on a batch until it is within both bounds, or at the limit.
_MIN_ACCURACY = 0.6
_MAX_GENERATOR_SUCCESS = 0.45
_MAX_DISCRIMINATOR_STEPS = 5


class CaptionSets(NamedTuple):
    """A set of captions for each image."""

    tokens: Tensor  # ids, [images, set, steps], or one-hot rows, [images, set, steps, vocabulary]
    lengths: Tensor  # [images, set]


class Discriminator(nn.Module):
    """Tells an image's references from generated captions, and from another image's references."""

    def __init__(self, vocabulary_size: int, feature_size: int, hidden_size: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, hidden_size)
        self.regions = nn.Linear(feature_size, hidden_size)
        self.lstm = nn.LSTM(hidden_size, hidden_size, batch_first=True)
        self.to_image = nn.Linear(hidden_size, _KERNELS * _KERNEL_SIZE, bias=False)
        self.to_set = nn.Linear(hidden_size, _KERNELS * _KERNEL_SIZE, bias=False)
        self.verdict = nn.Linear(2 * _KERNELS, 1)

    def embed_images(self, regions: Regions) -> Tensor:
        """Return [images, hidden]."""
        return regions.mean(self.regions(regions.features).tanh())

    def embed_captions(self, captions: CaptionSets) -> Tensor:
        """Return the LSTM's state at each caption's last token: [images, set, hidden]."""
        tokens, lengths = captions
        is_one_hot = tokens.is_floating_point()  # a product passes their gradient on
        embeddings = tokens @ self.words.weight if is_one_hot else self.words(tokens)
        outputs, _ = self.lstm(embeddings.flatten(0, 1))
        states: Tensor = outputs.unflatten(0, lengths.shape)
        return states.take_along_dim(lengths[..., None, None] - 1, 2)[:, :, 0]

    def forward(self, images: Tensor, captions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logit that each set is real, [images], and the features that it comes from.

        The arguments are embeddings. The features, [images, 2 * kernels], say how close a set's
        captions lie to their image, and to each other.
        """
        to_image = _closeness(self.to_image, captions, images[:, None])
        pairwise = _closeness(self.to_set, captions[:, :, None], captions[:, None])
        to_other_captions = (pairwise.sum(2) - 1) / (_SET_SIZE - 1)  # the 1 is to itself
        features = torch.cat([to_image, to_other_captions], -1).mean(1)
        return self.verdict(features)[:, 0].float(), features


def _closeness(kernels: nn.Linear, first: Tensor, second: Tensor) -> Tensor:
    """Return exp(-L1 distance) between two embeddings, under each kernel: [..., kernels]."""
    differences = (kernels(first) - kernels(second)).float()
    distances = torch.unflatten(differences, -1, (_KERNELS, -1)).abs().sum(-1)
    return distances.neg().exp()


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
    """The generator's loss. The discriminator trains inside it, with a separate optimiser.

    The keys that start with `d_` are the discriminator's: its size, rate and steps of warm-up.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        temperature: Positive = 0.33,
        d_size: Count = 400,
        d_lr: Positive = 1e-3,
        d_warmup: Natural = 1000,
    ) -> None:
        self.setup = setup
        self.max_steps = setup.rl.get("max_steps", 20)
        self.temperature = temperature
        self.discriminator_size = d_size
        self.discriminator_lr = d_lr
        self.warmup_steps = d_warmup

    def cross_entropy(self) -> CrossEntropy:
        """Return the objective that pretrains the generator."""
        return CrossEntropy(**self.setup.ce)

    def prepare(self, model: Captioner, batches: Batches) -> None:
        """Build the discriminator, and teach it to tell an image's references from another's."""
        self.batches = batches
        split = batches.split
        self.discriminator = Discriminator(
            len(split.vocabulary), split.store.size, self.discriminator_size
        ).to(split.device)
        self.optimiser = Adam(self.discriminator.parameters(), clip=1.0)
        for step in range(self.warmup_steps):
            batch = batches[step]
            self._train_discriminator(batch.regions, self._draw_references(batch), None)

    def state(self) -> dict[str, Tensor]:
        return {**self.discriminator.state_dict(), **self.optimiser.state_dict()}

    def __call__(self, model: Captioner, batch: Batch) -> Outcome:
        """Train the discriminator on the batch, and then return the generator's loss."""
        real = self._draw_references(batch)
        generated = self.generate(model, batch.regions)
        generated_ids = CaptionSets(generated.tokens.argmax(-1), generated.lengths)
        for _ in range(_MAX_DISCRIMINATOR_STEPS):
            accuracy, success = self._train_discriminator(batch.regions, real, generated_ids)
            if accuracy > _MIN_ACCURACY and success < _MAX_GENERATOR_SUCCESS:
                break

        discriminator = self.discriminator
        images = discriminator.embed_images(batch.regions)
        logits, features = discriminator(images, discriminator.embed_captions(generated))
        with torch.no_grad():
            _, real_features = discriminator(images, discriminator.embed_captions(real))
        feature_matching = (real_features.mean(0) - features.mean(0)).square().mean()
        loss = feature_matching - functional.logsigmoid(logits).mean()
        logged = {"accuracy": accuracy, "success": success, "matching": feature_matching}
        return Outcome(loss, logged)

    def generate(self, model: Captioner, regions: Regions) -> CaptionSets:
        """Sample a set for each image, straight-through: one-hot, with the softmax's gradient."""
        generator = _generator(model)
        vocabulary = model.vocabulary
        regions = regions.repeated(_SET_SIZE)
        memory = generator.encode(regions._replace(latents=generator.sample_noise(regions)))
        state = generator.start(memory, 1)
        live = torch.ones_like(regions.mask[:, :1])  # [images * set, 1]
        lengths = torch.zeros_like(live, dtype=torch.long)
        embeddings = generator.words(torch.full_like(lengths, vocabulary.start))
        steps = []
        for _ in range(self.max_steps):
            hidden, state = generator.step_on_embeddings(memory, state, embeddings)
            logits = _LOGIT_SCALE * model.classifier(hidden)
            one_hot = functional.gumbel_softmax(logits, _GUMBEL_TEMPERATURE, hard=True)
            steps.append(one_hot)
            embeddings = one_hot @ generator.words.weight
            lengths = lengths + live
            live = live & (one_hot[..., vocabulary.end] < 0.5)
            if live.is_cpu and not live.any():  # to ask a GPU would make the host wait
                break
        tokens = torch.cat(steps, 1).unflatten(0, (-1, _SET_SIZE))
        return CaptionSets(tokens, lengths.view(-1, _SET_SIZE))

    def draw_set(self, model: Captioner, regions: Regions, count: int, **options: Any) -> Decoded:
        """Sample `count` captions for each image, with other noise for every one."""
        regions = regions.repeated(count)
        noisy = regions._replace(latents=_generator(model).sample_noise(regions))
        return sample(model, noisy, temperature=self.temperature, **options).grouped(count)

    def _draw_references(self, batch: Batch) -> CaptionSets:
        """Return a random set of each image's references, with repeats if it has too few."""
        picks = []
        for image in batch.images:
            order = torch.randperm(len(self.batches.split.examples[image].tokenized))
            picks.append(order.repeat(_SET_SIZE)[:_SET_SIZE].tolist())
        captions = self.batches.captions(batch.images, picks)
        lengths = captions.total(torch.ones_like(captions.targets))
        return CaptionSets(captions.padded(captions.targets), lengths)

    def _train_discriminator(
        self, regions: Regions, real: CaptionSets, generated: CaptionSets | None
    ) -> tuple[Tensor, Tensor]:
        """Take one step. Return the accuracy, and the fakes' mean probability of being real.

        Both are from before the step. Their fakes are the generated sets if there are any, and
        otherwise the real sets beside the wrong images.
        """
        discriminator = self.discriminator
        images = discriminator.embed_images(regions)
        real_embeddings = discriminator.embed_captions(real)
        real_logits, _ = discriminator(images, real_embeddings)
        wrong_image_logits, _ = discriminator(images.roll(1, 0), real_embeddings)
        fake_logits = [wrong_image_logits]
        if generated is not None:
            generated_logits, _ = discriminator(images, discriminator.embed_captions(generated))
            fake_logits.append(generated_logits)

        # Real sets count as much as all the others together.
        log_likelihoods = [
            functional.logsigmoid(real_logits) + functional.logsigmoid(-logits)
            for logits in fake_logits
        ]
        loss = -torch.stack(log_likelihoods).sum(0).mean()
        gradients = torch.autograd.grad(loss, self.optimiser.weights)
        contiguous = [gradient.contiguous() for gradient in gradients]
        self.optimiser.apply(contiguous, self.discriminator_lr)
        torch.clear_autocast_cache()  # it holds the weights from before this step

        accuracy = torch.cat([real_logits > 0, fake_logits[-1] < 0]).float().mean()
        return accuracy, fake_logits[-1].detach().sigmoid().mean()


def _generator(model: Captioner) -> Generator:
    """Return the model's body, with its type narrowed."""
    assert isinstance(model.body, Generator)
    return model.body
