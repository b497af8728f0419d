"""Learning rates, as functions of the step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """`lr` is the highest rate of every kind.

    constant: `lr`.
    step:     times `decay` every `decay_every` epochs, counted from epoch `decay_after`.
    noam:     up to `lr` over `warmup_steps`, then down with the root of the step.
    plateau:  times `decay` whenever more than `patience` validations in a row bring no gain.
    """

    lr: float
    schedule: str = "constant"
    decay: float = 0.8
    decay_every: int = 3
    decay_after: int = 0
    warmup_steps: int = 20_000
    patience: int = 3

    def rate(self, step: int, epoch: int, scores: list[float]) -> float:
        """Steps and epochs count from 0. `scores` are the validations so far."""
        if self.schedule == "step":
            return self.lr * self.decay ** (max(0, epoch - self.decay_after) // self.decay_every)
        if self.schedule == "noam":
            warmed = (step + 1) / self.warmup_steps
            return self.lr * min(warmed, float(warmed**-0.5))
        if self.schedule == "plateau":
            return self.lr * self.decay ** self._plateaus(scores)
        return self.lr

    def _plateaus(self, scores: list[float]) -> int:
        plateaus, waited, best = 0, 0, float("-inf")
        for score in scores:
            waited = 0 if score > best else waited + 1
            best = max(best, score)
            if waited > self.patience:
                plateaus, waited = plateaus + 1, 0
        return plateaus
