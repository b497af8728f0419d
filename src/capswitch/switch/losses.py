"""Ways of tuning a classifier. An instance is one cell of the grid: a loss with its settings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, make_dataclass
from itertools import product
from typing import Any, ClassVar

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.core.param_types import Share, Weight
from capswitch.core.registry import CLASSIFIER_LOSSES, Component, classifier_loss
from capswitch.models.classifier import Classifier

# Slopes are taken just inside 0 and 1, where they may be infinite.
_LEAST, _MARGIN = 1e-30, 1e-7


@dataclass(frozen=True)
class Tuning(ABC):
    """Each field is an axis of the grid, and a list under `finetune` in params.yaml."""

    @abstractmethod
    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        """The classifiers to decode with, by the method's name in the results."""


@dataclass(frozen=True)
class Trained(Tuning):
    lr: float

    @property
    def frozen_weight(self) -> float:
        """How much of the frozen classifier's logits is added while training."""
        return 0.0

    def word_loss(self, probability: Tensor) -> Tensor:
        """Of each true word's probability."""
        return -probability.log()

    def factors(self, probability: Tensor) -> Tensor:
        """The gradient of `word_loss`, over that of cross-entropy."""
        if type(self).word_loss is Trained.word_loss:
            return torch.ones_like(probability)
        inside = probability.clamp(_LEAST, 1 - _MARGIN).requires_grad_()
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(self.word_loss(inside).sum(), inside)
        return -inside.detach() * slope


@classifier_loss("sft", label="sFT", version=1)
@dataclass(frozen=True)
class Simple(Trained):
    """Cross-entropy on the classifier alone."""

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"sft": tuned}


@classifier_loss("wft", gives={"wft": "wFT", "wft_bp": "wFT, BP decoding"}, version=1)
@dataclass(frozen=True)
class Weighted(Trained):
    """Cross-entropy of the bias product, which spares words that the RL model is sure of."""

    beta_prime: float

    @property
    def frozen_weight(self) -> float:
        # A product of two softmaxes, normalised, is the softmax of the summed logits.
        return self.beta_prime

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"wft": tuned, "wft_bp": tuned.plus(frozen, self.beta_prime)}


@classifier_loss("tau_norm", label="tau-norm", version=1)
@dataclass(frozen=True)
class TauNorm(Tuning):
    """Kang et al. 2020: shrink each word's row by a power of its length."""

    tau: Share = 0.2

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        weight, bias = frozen
        lengths = weight.norm(dim=1, keepdim=True).clamp(min=1e-30)
        scaled = bias.sign() * bias.abs() ** (1 - self.tau)
        return {"tau_norm": Classifier(weight / lengths**self.tau, scaled)}


@classifier_loss("focal", label="focal loss", version=1)
@dataclass(frozen=True)
class Focal(Trained):
    """Lin et al. 2017. The gradient passes through the word's weight too."""

    gamma: Weight = 1.0

    def word_loss(self, probability: Tensor) -> Tensor:
        return -(1 - probability).pow(self.gamma) * probability.log()

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"focal": tuned}


@classifier_loss("anti_focal", label="anti-focal loss", version=1)
@dataclass(frozen=True)
class AntiFocal(Trained):
    """Raunak et al. 2020."""

    gamma: Weight = 1.0
    alpha: Weight = 1.0

    def word_loss(self, probability: Tensor) -> Tensor:
        return -(1 + self.alpha * probability).pow(self.gamma) * probability.log()

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"anti_focal": tuned}


@dataclass(frozen=True)
class Plugged(Trained):
    """A plug-in's loss may be any function of the logits, so autograd finds its gradient."""

    component: ClassVar[Component]

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {self.component.name: tuned}

    @torch.enable_grad()
    def gradient(self, logits: Tensor, targets: Tensor, frozen_logits: Tensor) -> Tensor:
        own = {key: getattr(self, key) for key in self.component.keys}
        leaf = logits.detach().requires_grad_()
        # Copies, as the other cells go on with these.
        loss = self.component.source(leaf.clone(), targets.clone(), frozen_logits.clone(), **own)
        if not (torch.is_tensor(loss) and loss.requires_grad):
            raise CapswitchError(
                f"{self.component.declared_at}: return a tensor that is computed from the logits."
            )
        return torch.autograd.grad(loss.mean(), leaf)[0]


def from_function(_: Any, component: Component) -> type:
    own = {"bases": (Plugged,), "namespace": {"component": component}}
    return make_dataclass(component.name, list(component.keys), frozen=True, **own)  # type: ignore[arg-type]


def grid_cells(names: Sequence[str], axes: Mapping[str, Sequence[Any]]) -> dict[str, Tuning]:
    """Every combination, under a name such as 'wft-lr0.001-beta_prime1.0'."""
    cells = {}
    for name in names:
        kind = CLASSIFIER_LOSSES.load(name)
        for values in product(*(axes[axis.name] for axis in fields(kind))):
            cell = kind(*values)
            ending = "".join(f"-{key}{value}" for key, value in asdict(cell).items())
            cells[name + ending] = cell
    return cells
