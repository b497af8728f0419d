"""Train a whole grid of classifiers from one pass of the frozen body for each batch."""

from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor

from capswitch.core.devices import mixed_precision
from capswitch.core.errors import CapswitchError, some
from capswitch.core.products import product
from capswitch.core.progress import progress_bar
from capswitch.data.batches import Batch, Batches
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.switch.losses import Plugged, Trained, Tuning
from capswitch.training.optimiser import Adam
from capswitch.training.seeding import seed_step


class Grid:
    """With `noisy`, the authors' procedure: dropout on, and other masks for the frozen branch."""

    def __init__(
        self,
        model: Captioner,
        cells: Mapping[str, Tuning],
        *,
        noisy: bool = False,
        clip: float = 0.1,
        precision: str = "auto",
        states: Callable[[Batch], Tensor] | None = None,
    ) -> None:
        self.states = states  # stored ones, in place of the body
        self.model, self.noisy, self.precision = model, noisy, precision
        self.cells = {name: cell for name, cell in cells.items() if isinstance(cell, Trained)}
        self.frozen = model.classifier.copy()
        self.classifiers = {name: self.frozen.copy() for name in cells}
        # A pretrained model without a bias would have no place to load one into.
        self.has_bias = model.output.bias is not None
        self.optimisers = {
            name: Adam(self.classifiers[name][: 1 + self.has_bias], clip=clip)
            for name in self.cells
        }
        self.gradient = torch.empty_like(self.frozen.weight)
        self.buffer = self.gradient.new_empty(0)

    def train(self, batches: Batches, epochs: int = 1, label: str = "") -> dict[str, Classifier]:
        steps = epochs * batches.per_epoch if self.cells else 0
        self.model.train(self.noisy)
        with progress_bar(label, steps) as bar:
            for step in range(steps):
                seed_step(batches.split.device, batches.seed, step)
                self.take_step(batches[step])
                bar.update()
        self.model.eval()
        tuned = {
            name: Classifier(*(n.detach() for n in own)) for name, own in self.classifiers.items()
        }
        if broken := [name for name in tuned if not tuned[name].weight.isfinite().all()]:
            raise CapswitchError(f"{label}: {some(broken)} diverged. Lower finetune.lr.")
        return tuned

    @torch.no_grad()
    def take_step(self, batch: Batch) -> None:
        with mixed_precision(self.frozen.weight.device, self.precision):
            count, force = 2 if self.noisy else 1, self.model.body.force
            passes = (
                [self.states(batch)] if self.states else force(batch.regions, batch.captions, count)
            )
        # The classifiers stay in float32: bfloat16 would round away the steps of the low rates.
        hidden = passes[0].float()
        frozen_logits = cache(lambda: self.frozen(passes[-1].float()))
        for name in self.optimisers:
            self.tune(name, hidden, batch.captions.targets, frozen_logits)

    def tune(
        self, name: str, hidden: Tensor, targets: Tensor, frozen_logits: Callable[[], Tensor]
    ) -> None:
        """One classifier's step, in buffers that are kept. Autograd would copy every one."""
        cell, (weight, bias) = self.cells[name], self.classifiers[name]
        if len(self.buffer) < len(hidden):
            self.buffer = hidden.new_empty(len(hidden), len(weight))
        logits = product(hidden, weight.T, bias, self.buffer[: len(hidden)])
        if cell.frozen_weight:
            logits.add_(frozen_logits(), alpha=cell.frozen_weight)
        if isinstance(cell, Plugged):
            errors = cell.gradient(logits, targets, frozen_logits())
            factors = torch.ones_like(errors[:, :1])
        else:
            errors = torch.softmax(logits, -1, out=logits)
            true_words = targets[:, None]
            right = errors.gather(1, true_words)
            errors.scatter_(1, true_words, right - 1)
            # Each of our losses has the gradient of cross-entropy, times a factor for each target.
            factors = cell.factors(right) / len(hidden)
        gradients = [product(errors.T, hidden * factors, spare=self.gradient)]
        if self.has_bias:
            gradients.append(factors[:, 0] @ errors)
        self.optimisers[name].apply(gradients, cell.lr)
