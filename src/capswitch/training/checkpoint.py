"""All that training needs in order to go on as if it had never stopped."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor, nn

from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.training.optimiser import Adam


@dataclass
class Progress:
    """How far training has come. The fields' names are keys in stored checkpoints.

    With the seed, the step fixes the learning rate, the place in the data and the random state.
    """

    step: int = 0
    scores: list[float] = field(default_factory=list)  # the deciding score of each validation
    best_step: int = 0  # the step whose weights are kept
    curve: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class TrainingState:
    """Everything that a checkpoint holds."""

    model: nn.Module
    optimiser: Adam
    objective_state: dict[str, Tensor] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    # Sums of the logged values since the last point of the curve.
    logged_sums: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Write one safetensors file, with keys such as 'model/output.weight'."""
        parts = {
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "objective": self.objective_state,
            "best": self.best_weights,
            "sums": self.logged_sums,
        }
        tensors = {}
        for prefix, part in parts.items():
            for key, tensor in part.items():
                tensors[f"{prefix}/{key}"] = tensor
        write_tensors(path, "checkpoint", tensors, asdict(self.progress))

    def restore(self, path: Path) -> None:
        """Load what `save` wrote. The model, optimiser and objective are changed in place."""
        tensors, progress = read_tensors(path, "checkpoint")
        parts: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for full_key, tensor in tensors.items():
            prefix, _, key = full_key.partition("/")
            parts[prefix][key] = tensor

        self.model.load_state_dict(parts["model"])
        self.optimiser.load_state_dict(parts["optimiser"])
        for key, tensor in parts["objective"].items():
            self.objective_state[key].copy_(tensor)
        self.progress = Progress(**progress)
        self.best_weights = parts["best"]
        device = self.optimiser.weights[0].device
        self.logged_sums = {name: total.to(device) for name, total in parts["sums"].items()}
