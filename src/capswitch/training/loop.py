"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic

import torch

from capswitch.core.devices import mixed_precision
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_document
from capswitch.core.interrupts import SavePoints
from capswitch.core.progress import progress_bar, say
from capswitch.data.batches import Batches
from capswitch.training.checkpoint import Progress, TrainingState
from capswitch.training.files import CHECKPOINT, CURVE
from capswitch.training.objective import Model, Objective
from capswitch.training.optimiser import Adam, Schedule
from capswitch.training.process_group import ObjectiveModule, ProcessGroup
from capswitch.training.seeding import seed_step

# Warn of a validation score below this share of the starting one, unless that was only noise.
_COLLAPSE_SHARE = 0.75
_NOISE_SCORE = 5.0


@dataclass(frozen=True)
class LoopSettings:
    """How long and how to train. All but `keep_last` are keys of params.yaml."""

    epochs: int
    validate_every: int | None  # steps; once an epoch if None
    log_every: int
    clip: float
    adam_beta2: float
    adam_eps: float
    precision: str
    keep_last: bool = False  # keep the last weights in place of the best


@dataclass
class Trainer(Generic[Model]):
    """Trains a model on an objective, with checkpoints and the learning curve in `folder`."""

    model: Model
    objective: Objective[Model]
    batches: Batches
    schedule: Schedule
    settings: LoopSettings
    validate: Callable[[Model], dict[str, float]]  # the first value decides; more is better
    folder: Path
    label: str = "training"
    save_every_seconds: float = 300
    group: ProcessGroup = field(default_factory=ProcessGroup)

    def __post_init__(self) -> None:
        settings = self.settings
        self.objective_weights = self.objective.trained_with(self.model)
        weights = [*self.model.parameters(), *self.objective_weights]
        optimiser = Adam(
            [weight for weight in weights if weight.requires_grad],
            clip=settings.clip,
            beta2=settings.adam_beta2,
            eps=settings.adam_eps,
        )
        self.state = TrainingState(self.model, optimiser)
        self.total_steps = settings.epochs * self.batches.per_epoch
        self.device = self.batches.split.device
        self.forward = self.group.wrap(ObjectiveModule(self.model, self.objective))

    def run(self) -> Progress:
        """Train, from the folder's checkpoint if any, and leave the best weights in the model."""
        self._start_or_resume()
        progress = self.state.progress
        with (
            SavePoints(self.save_every_seconds, self.group.any) as save_points,
            progress_bar(self.label, self.total_steps, progress.step) as bar,
        ):
            while progress.step < self.total_steps:
                lr = self.take_step()
                validated = self._log_if_due(lr)
                bar.update()
                if validated:
                    bar.set_postfix(best=f"{max(progress.scores):.1f}", refresh=False)
                save_points.offer(self._save, force=validated)
        if progress.best_step == 0 and self.total_steps:
            self._warn("no validation beat the starting weights, so those are kept.")
        self._write_curve()
        self.model.load_state_dict(self.state.best_weights)
        self.model.eval()
        return progress

    def take_step(self) -> float:
        """Update the weights once, and return the learning rate.

        Nothing here reads a loss back, so the host never waits for a GPU.
        """
        state = self.state
        step = state.progress.step
        seed_step(self.device, self.batches.seed + self.group.rank, step + 1)
        batch = self.batches.share(step, self.group.rank, self.group.size)
        lr = self.schedule.rate(step, batch.epoch, state.progress.scores)
        if not self.model.training:
            self.model.train()
        with mixed_precision(self.device, self.settings.precision):
            outcome = self.forward(batch)
        gradients = self.group.gradients(outcome, batch, state.optimiser.weights)
        state.optimiser.apply(gradients, lr)
        for name, value in {"loss": outcome.loss, **outcome.logged}.items():
            state.logged_sums[name] = state.logged_sums.get(name, 0.0) + value.detach().float()
        state.progress.step += 1
        return lr

    def _start_or_resume(self) -> None:
        """Prepare the objective. Then load the checkpoint, or without one validate the start."""
        seed_step(self.device, self.batches.seed, 0)
        self.objective.prepare(self.model, self.batches)
        objective_weights = {
            f"weights.{index}": weight.detach()
            for index, weight in enumerate(self.objective_weights)
        }
        self.state.objective_state = self.objective.state() | objective_weights
        if (self.folder / CHECKPOINT).exists():
            self.state.restore(self.folder / CHECKPOINT)
            step = self.state.progress.step
            say(f"{self.label}: resuming at step {step} of {self.total_steps}.")
        else:
            self._add_point(self._validate())

    def _log_if_due(self, lr: float) -> bool:
        """Add a point to the curve if one is due. Return whether the model was validated for it."""
        progress = self.state.progress
        validate_every = self.settings.validate_every or self.batches.per_epoch
        validation_is_due = progress.step % validate_every == 0 or progress.step == self.total_steps
        if validation_is_due or progress.step % self.settings.log_every == 0:
            self._require_finite()
            steps_since_point = progress.step - progress.curve[-1]["step"]
            point = {"lr": lr}
            for name, total in sorted(self.state.logged_sums.items()):
                point[name] = float(total) / steps_since_point
            self.state.logged_sums = {}
            if validation_is_due:
                point |= self._validate()
            self._add_point(point)
        return validation_is_due

    def _validate(self) -> dict[str, float]:
        """Score the model, keep its weights if they are the best, and return the scores to log."""
        progress = self.state.progress
        scores = self.group.broadcast(self.validate(self.model.eval()))
        metric, score = next(iter(scores.items()))
        if self.settings.keep_last or not progress.scores or score > max(progress.scores):
            self.state.best_weights = {
                key: tensor.to("cpu", copy=True) for key, tensor in self.model.state_dict().items()
            }
            progress.best_step = progress.step
        progress.scores.append(score)
        start_score = progress.scores[0]
        has_collapsed = start_score > _NOISE_SCORE and score < _COLLAPSE_SHARE * start_score
        if has_collapsed and not progress.warnings:
            self._warn(
                f"validation {metric} fell from {start_score:.1f} at the start to "
                f"{score:.1f} at step {progress.step}. The rate may be too high."
            )
        return {f"val_{name}": value for name, value in scores.items()}

    def _warn(self, message: str) -> None:
        """Print a warning, and keep it for the curve's file."""
        self.state.progress.warnings.append(f"{self.label}: {message}")
        say(f"Warning: {self.label}: {message}")

    def _add_point(self, values: dict[str, float]) -> None:
        """Add these values to the curve at the current step, and write its file."""
        self.state.progress.curve.append({"step": self.state.progress.step, **values})
        self._write_curve()

    def _write_curve(self) -> None:
        if self.group.rank != 0:
            return
        progress = self.state.progress
        curve = {
            "best_step": progress.best_step,
            "warnings": progress.warnings,
            "points": progress.curve,
        }
        write_document(self.folder / CURVE, "curve", curve, None)

    def _save(self) -> None:
        """Write the checkpoint. A diverged run fails first, so that the last good one stays."""
        self._require_finite()
        if self.group.rank == 0:
            self.state.save(self.folder / CHECKPOINT)

    def _require_finite(self) -> None:
        """Raise an error if a weight or a logged value is NaN or infinite."""
        tensors = [*self.state.logged_sums.values(), *self.state.optimiser.weights]
        sums = torch.stack([tensor.detach().sum() for tensor in tensors])
        if not sums.isfinite().all():
            checkpoint = self.folder / CHECKPOINT
            hint = f" The last good checkpoint is {checkpoint}." if checkpoint.exists() else ""
            raise CapswitchError(
                f"{self.label}: the loss or a weight is not finite by step "
                f"{self.state.progress.step}. Lower the rate, or set precision: float32.{hint}"
            )
