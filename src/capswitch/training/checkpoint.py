"""All that training needs in order to go on as if it had never stopped."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor, nn

from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.training.optimiser import Adam


@dataclass
class Progress:
    """With the seed, the step fixes the rate, the place in the data and the random state."""

    step: int = 0
    scores: list[float] = field(default_factory=list)
    best_step: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class TrainingState:
    model: nn.Module
    optimiser: Adam
    objective: dict[str, Tensor] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    best: dict[str, Tensor] = field(default_factory=dict)
    # Sums of the logged values since the last point of the curve.
    sums: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        parts = {
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "objective": self.objective,
            "best": self.best,
            "sums": self.sums,
        }
        tensors = {f"{part}/{key}": parts[part][key] for part in parts for key in parts[part]}
        write_tensors(path, "checkpoint", tensors, asdict(self.progress))

    def restore(self, path: Path) -> None:
        tensors, progress = read_tensors(path, "checkpoint")

        def part(name: str) -> dict[str, Tensor]:
            named = ((key.partition("/"), tensor) for key, tensor in tensors.items())
            return {key: tensor for (owner, _, key), tensor in named if owner == name}

        self.model.load_state_dict(part("model"))
        self.optimiser.load_state_dict(part("optimiser"))
        for name, stored in part("objective").items():
            self.objective[name].copy_(stored)
        self.progress = Progress(**progress)
        self.best = part("best")
        device = self.optimiser.weights[0].device
        self.sums = {name: total.to(device) for name, total in part("sums").items()}
