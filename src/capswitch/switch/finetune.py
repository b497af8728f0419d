"""Train a whole grid of classifiers from one pass of the frozen body for each batch."""

from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor

from capswitch.core.cpu_tuning.packing import PackedWeights, fixed_weights
from capswitch.core.cpu_tuning.products import product
from capswitch.core.devices import mixed_precision
from capswitch.core.errors import CapswitchError, some
from capswitch.core.progress import progress_bar
from capswitch.data.batches import Batch, Batches
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.switch.losses import PluginLoss, Trained, Tuning
from capswitch.training.optimiser import Adam
from capswitch.training.seeding import seed_step


class Grid:
    """Fine-tunes a copy of the model's classifier for each cell, which is a loss with its settings.

    `noisy` is the procedure of Honda et al.: dropout is on, and the frozen classifier reads a
    second pass of the body, with other masks. `states` returns a batch's stored hidden states,
    [targets, hidden], so that the body need not run.
    """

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
        self.model = model
        self.noisy = noisy
        self.precision = precision
        self.stored_states = states
        self.packed = PackedWeights()  # of the frozen body, for all steps
        self.frozen = Classifier(*(tensor.detach().float() for tensor in model.classifier))
        self.classifiers = {name: self.frozen.copy() for name in cells}
        self.trained_cells = {
            name: cell for name, cell in cells.items() if isinstance(cell, Trained)
        }
        # A pretrained model without a bias would have no place to load one into.
        self.has_bias = model.output.bias is not None
        self.optimisers = {}
        for name in self.trained_cells:
            weight, bias = self.classifiers[name]
            self.optimisers[name] = Adam([weight, bias] if self.has_bias else [weight], clip=clip)
        # All cells and steps share these two.
        self.grad_weight_buffer = torch.empty_like(self.frozen.weight)
        self.logits_buffer = self.frozen.weight.new_empty(0)

    def train(self, batches: Batches, epochs: int = 1, label: str = "") -> dict[str, Classifier]:
        """Return each cell's classifier after training. `label` names the job in messages."""
        steps = epochs * batches.per_epoch if self.trained_cells else 0
        self.model.train(self.noisy)
        with progress_bar(label, steps) as bar:
            for step in range(steps):
                seed_step(batches.split.device, batches.seed, step)
                self.take_step(batches[step])
                bar.update()
        self.model.eval()
        tuned = {
            name: Classifier(weight.detach(), bias.detach())
            for name, (weight, bias) in self.classifiers.items()
        }
        # Of the sum, since a test of each value would take two more copies.
        diverged = [name for name in tuned if not tuned[name].weight.sum().isfinite()]
        if diverged:
            raise CapswitchError(f"{label}: {some(diverged)} diverged. Lower finetune.lr.")
        return tuned

    @torch.no_grad()
    def take_step(self, batch: Batch) -> None:
        """Update every trained cell's classifier once, from the same hidden states."""
        with fixed_weights(self.packed), mixed_precision(self.frozen.weight.device, self.precision):
            if self.stored_states:
                passes = [self.stored_states(batch)]
            else:
                pass_count = 2 if self.noisy else 1
                passes = self.model.body.teacher_force(batch.regions, batch.captions, pass_count)
        # The classifiers stay in float32: bfloat16 would round away the steps of the low rates.
        hidden = passes[0].float()
        # Computed once, and only if a cell asks for them.
        frozen_logits = cache(lambda: self.frozen(passes[-1].float()))
        for name in self.trained_cells:
            self.tune(name, hidden, batch.captions.targets, frozen_logits)

    def tune(
        self, name: str, hidden: Tensor, targets: Tensor, frozen_logits: Callable[[], Tensor]
    ) -> None:
        """Update one cell's classifier from `hidden`, [targets, hidden], and `targets`, [targets].

        The backward pass is written out so that it can reuse buffers, which autograd would copy.
        """
        cell = self.trained_cells[name]
        weight, bias = self.classifiers[name]
        target_count = len(hidden)
        if len(self.logits_buffer) < target_count:
            self.logits_buffer = hidden.new_empty(target_count, len(weight))
        logits = product(hidden, weight.T, bias, self.logits_buffer[:target_count])
        if cell.frozen_weight:
            logits.add_(frozen_logits(), alpha=cell.frozen_weight)

        # The loss's gradient by the logits is `grad_logits` times `scales`, [targets, 1].
        if isinstance(cell, PluginLoss):
            grad_logits = cell.grad_logits(logits, targets, frozen_logits())
            scales = torch.ones_like(grad_logits[:, :1])
        else:
            # Cross-entropy's gradient is the softmax, less 1 at the target.
            grad_logits = torch.softmax(logits, -1, out=logits)
            target_probs = grad_logits.gather(1, targets[:, None])
            grad_logits.scatter_(1, targets[:, None], target_probs - 1)
            scales = cell.gradient_scales(target_probs) / target_count

        gradients = [product(grad_logits.T, hidden * scales, buffer=self.grad_weight_buffer)]
        if self.has_bias:
            gradients.append(scales[:, 0] @ grad_logits)
        self.optimisers[name].apply(gradients, cell.lr)
