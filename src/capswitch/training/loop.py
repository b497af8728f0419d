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
from capswitch.training.process_group import ProcessGroup, Step
from capswitch.training.seeding import seed_step

# A validation score below this share of the starting one is flagged, unless the start was noise.
_FALL = 0.75
_NOISE = 5.0


@dataclass(frozen=True)
class LoopSettings:
    epochs: int
    validate_every: int | None = None  # steps; once an epoch if None
    log_every: int = 50
    clip: float = 0.1
    adam_beta2: float = 0.999
    adam_eps: float = 1e-8
    precision: str = "auto"
    keep_last: bool = False  # and not the best weights


@dataclass
class Trainer(Generic[Model]):
    """Leaves the model with its best weights. Run again on the same folder, it resumes."""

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
        self.helpers = self.objective.trained_with(self.model)
        optimiser = Adam(
            (each for each in (*self.model.parameters(), *self.helpers) if each.requires_grad),
            clip=settings.clip,
            beta2=settings.adam_beta2,
            eps=settings.adam_eps,
        )
        self.state = TrainingState(self.model, optimiser)
        self.steps = settings.epochs * self.batches.per_epoch
        self.device = self.batches.split.device
        self.forward = self.group.wrap(Step(self.model, self.objective))

    def run(self) -> Progress:
        seed_step(self.device, self.batches.seed, 0)
        self.objective.prepare(self.model, self.batches)
        helpers = {f"weights.{n}": each.detach() for n, each in enumerate(self.helpers)}
        self.state.objective = self.objective.state() | helpers
        if (self.folder / CHECKPOINT).exists():
            self.state.restore(self.folder / CHECKPOINT)
            say(f"{self.label}: resuming at step {self.state.progress.step} of {self.steps}.")
        else:
            self._add_point(self._validate())
        progress = self.state.progress
        with (
            SavePoints(self.save_every_seconds, self.group.any) as save_points,
            progress_bar(self.label, self.steps, progress.step) as bar,
        ):
            while progress.step < self.steps:
                validated = self._log(self.take_step())
                bar.update()
                if validated:
                    bar.set_postfix(best=f"{max(progress.scores):.1f}", refresh=False)
                save_points.offer(self._save, force=validated)
        if progress.best_step == 0 and self.steps:
            self._warn("no validation beat the starting weights, so those are kept.")
        self._write_curve()
        self.model.load_state_dict(self.state.best)
        self.model.eval()
        return progress

    def take_step(self) -> float:
        """Update the weights once, and return the rate. Nothing here reads a loss back."""
        state, step = self.state, self.state.progress.step
        seed_step(self.device, self.batches.seed + self.group.rank, step + 1)
        batch = self.batches.share(step, self.group.rank, self.group.size)
        rate = self.schedule.rate(step, batch.epoch, state.progress.scores)
        if not self.model.training:
            self.model.train()
        with mixed_precision(self.device, self.settings.precision):
            outcome = self.forward(batch)
        state.optimiser.apply(self.group.gradients(outcome, batch, state.optimiser.weights), rate)
        for name, value in {"loss": outcome.loss, **outcome.logged}.items():
            state.sums[name] = state.sums.get(name, 0.0) + value.detach().float()
        state.progress.step += 1
        return rate

    def _log(self, rate: float) -> bool:
        """Add a point to the curve if one is due, and say whether it has a validation."""
        progress, settings = self.state.progress, self.settings
        validating = (
            progress.step % (settings.validate_every or self.batches.per_epoch) == 0
            or progress.step == self.steps
        )
        if validating or progress.step % settings.log_every == 0:
            self._require_finite()
            steps = progress.step - progress.curve[-1]["step"]
            point = {name: float(total) / steps for name, total in sorted(self.state.sums.items())}
            self.state.sums = {}
            self._add_point({"lr": rate, **point, **(self._validate() if validating else {})})
        return validating

    def _validate(self) -> dict[str, float]:
        progress = self.state.progress
        values = self.group.leaders(self.validate(self.model.eval()))
        name, score = next(iter(values.items()))
        if self.settings.keep_last or not progress.scores or score > max(progress.scores):
            weights = self.model.state_dict()
            self.state.best = {key: weights[key].to("cpu", copy=True) for key in weights}
            progress.best_step = progress.step
        progress.scores.append(score)
        if (
            score < _FALL * progress.scores[0]
            and progress.scores[0] > _NOISE
            and not progress.warnings
        ):
            self._warn(
                f"validation {name} fell from {progress.scores[0]:.1f} at the start to "
                f"{score:.1f} at step {progress.step}. The rate may be too high."
            )
        return {f"val_{name}": value for name, value in values.items()}

    def _warn(self, message: str) -> None:
        self.state.progress.warnings.append(f"{self.label}: {message}")
        say(f"Warning: {self.label}: {message}")

    def _add_point(self, values: dict[str, float]) -> None:
        self.state.progress.curve.append({"step": self.state.progress.step, **values})
        self._write_curve()

    def _write_curve(self) -> None:
        if self.group.rank:
            return
        progress = self.state.progress
        curve = {"best_step": progress.best_step, "warnings": progress.warnings}
        write_document(self.folder / CURVE, "curve", {**curve, "points": progress.curve}, None)

    def _save(self) -> None:
        self._require_finite()
        if self.group.rank == 0:
            self.state.save(self.folder / CHECKPOINT)

    def _require_finite(self) -> None:
        tensors = [*self.state.sums.values(), *self.state.optimiser.weights]
        if not torch.stack([tensor.detach().sum() for tensor in tensors]).isfinite().all():
            checkpoint = self.folder / CHECKPOINT
            kept = f" The last good checkpoint is {checkpoint}." if checkpoint.exists() else ""
            raise CapswitchError(
                f"{self.label}: the loss or a weight is not finite by step "
                f"{self.state.progress.step}. Lower the rate, or set precision: float32.{kept}"
            )
