"""Train a whole grid of classifiers from one pass of the frozen body for each batch."""

from collections.abc import Mapping
from functools import cache

import torch

from capswitch.data.batches import Batch, Batches
from capswitch.devices import mixed_precision
from capswitch.errors import CapswitchError, some
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.progress import progress_bar
from capswitch.switch.tuning import Tuning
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
    ) -> None:
        self.model, self.cells, self.noisy, self.precision = model, cells, noisy, precision
        self.frozen = model.classifier.copy()
        self.classifiers = {
            name: Classifier(*(tensor.requires_grad_() for tensor in self.frozen.copy()))
            for name in cells
        }
        self.optimisers = {name: Adam(self.classifiers[name], clip=clip) for name in cells}

    def train(self, batches: Batches, epochs: int = 1, label: str = "") -> dict[str, Classifier]:
        steps = epochs * batches.per_epoch
        self.model.train(self.noisy)
        with progress_bar(label, steps) as bar:
            for step in range(steps):
                seed_step(batches.split.device, batches.seed, step)
                self.take_step(batches[step])
                bar.update()
        self.model.eval()
        tuned = {name: classifier.copy() for name, classifier in self.classifiers.items()}
        if broken := [name for name in tuned if not tuned[name].weight.isfinite().all()]:
            raise CapswitchError(f"{label}: {some(broken)} diverged. Lower finetune.lr.")
        return tuned

    def take_step(self, batch: Batch) -> None:
        with torch.no_grad(), mixed_precision(self.frozen.weight.device, self.precision):
            passes = self.model.body.force(batch.regions, batch.captions, 2 if self.noisy else 1)
        # The classifiers stay in float32: bfloat16 would round away the steps of the low rates.
        hidden = passes[0].float()
        frozen_logits = cache(lambda: self.frozen(passes[-1].float()))
        for name, cell in self.cells.items():
            loss = cell.loss(self.classifiers[name](hidden), batch.captions.targets, frozen_logits)
            self.optimisers[name].step(loss, cell.lr)
