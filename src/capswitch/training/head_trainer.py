"""Train a chat model's last layer, where the device has no room for an optimiser."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from capswitch.core.devices import mixed_precision
from capswitch.data.batches import Batch
from capswitch.models.captioner import Captioner
from capswitch.training.checkpoint import TrainingState
from capswitch.training.loop import Trainer
from capswitch.training.optimiser import Adam
from capswitch.training.seeding import seed_step

_TOKENS_FOR_WORD = 1.5


class HostHead(nn.Module):
    """A float32 copy of a model's last layer, in the host's memory, with the model's keys."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        copies = {
            key: nn.Parameter(weight.to("cpu", torch.float32, copy=True))
            for key, weight in weights.items()
        }
        self.output = nn.ParameterDict(copies.items())
        self.gradients = [torch.zeros_like(weight) for weight in self.parameters()]

    def add_gradients(self, gradients: tuple[Tensor, ...], times: int) -> None:
        for total, gradient in zip(self.gradients, gradients, strict=True):
            total.add_(gradient.cpu(), alpha=times)

    def update(self, optimiser: Adam, lr: float, divisor: int) -> None:
        """Take a step with the added gradients over `divisor`, and clear them."""
        optimiser.apply([total.div_(divisor) for total in self.gradients], lr)
        for total in self.gradients:
            total.zero_()


class HeadTrainer(Trainer[Captioner]):
    """The host keeps the float32 weights and Adam's state, and the model gets each step's result.

    So the model keeps its precision, and validation scores the weights that would be exported.
    A batch that is too large for the device goes through it in parts.
    """

    def __post_init__(self) -> None:
        settings = self.settings
        self.objective_weights = []
        self.head = HostHead(self.model.output.state_dict())
        optimiser = Adam(
            self.head.parameters(),
            clip=settings.clip,
            beta2=settings.adam_beta2,
            eps=settings.adam_eps,
        )
        self.state = TrainingState(self.head, optimiser)
        self.total_steps = settings.epochs * self.batches.per_epoch
        self.device = self.batches.split.device
        self.part_count = math.ceil(self.batches.batch_size / self._images_at_once())

    def _images_at_once(self) -> int:
        """Return how many images fit, given that every token of their captions has logits."""
        batches = self.batches
        width = getattr(self.objective, "samples", batches.captions_per_image)
        tokens = math.ceil(_TOKENS_FOR_WORD * batches.max_words)
        steps = getattr(self.objective, "max_steps", tokens)
        return self.model.images_at_once(
            batches.batch_size, batches.split, width, steps, trains=True
        )

    def _start_or_resume(self) -> None:
        super()._start_or_resume()
        self.model.load_state_dict(self.head.state_dict())

    def take_step(self) -> float:
        state = self.state
        step = state.progress.step
        seed_step(self.device, self.batches.seed, step + 1)
        sums: dict[str, Tensor] = {}
        target_count = 0
        for part in range(self.part_count):
            batch = self.batches.share(step, part, self.part_count)
            if batch.is_real:
                values, targets = self._add_gradients(batch)
                target_count += targets
                for name, value in values.items():
                    sums[name] = sums.get(name, 0.0) + targets * value
        lr = self.schedule.rate(step, batch.epoch, state.progress.scores)
        self.head.update(state.optimiser, lr, target_count)
        self.model.load_state_dict(self.head.state_dict())
        for name, total in sums.items():
            state.logged_sums[name] = state.logged_sums.get(name, 0.0) + total / target_count
        state.progress.step += 1
        return lr

    def _add_gradients(self, batch: Batch) -> tuple[dict[str, Tensor], int]:
        """Pass a part's gradients to the host. Return its values to log, and its targets' count."""
        with mixed_precision(self.device, self.settings.precision):
            outcome = self.objective(self.model, batch)
        gradients = torch.autograd.grad(outcome.loss, list(self.model.parameters()))
        self.head.add_gradients(gradients, outcome.targets)
        values = {"loss": outcome.loss, **outcome.logged}
        on_host = {name: value.detach().float().cpu() for name, value in values.items()}
        return on_host, outcome.targets
