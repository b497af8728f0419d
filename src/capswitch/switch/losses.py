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

# Derivatives are taken just inside 0 and 1, as they may be infinite there.
_MIN_PROBABILITY = 1e-30
_MAX_PROBABILITY = 1 - 1e-7


@dataclass(frozen=True)
class Tuning(ABC):
    """A way to make new classifiers from the RL model's, with one value for each setting.

    Each field is an axis of the grid, and a list under `finetune` in params.yaml.
    """

    @abstractmethod
    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        """Return the classifiers to decode with, by the method's name in the results."""


@dataclass(frozen=True)
class Trained(Tuning):
    """A tuning by gradient descent. Its loss is cross-entropy, unless `word_loss` is overridden."""

    lr: float

    @property
    def frozen_weight(self) -> float:
        """Return the factor with which the frozen classifier's logits are added in training."""
        return 0.0

    def word_loss(self, probability: Tensor) -> Tensor:
        """Return each target's loss, given the probability that the classifier gives to it."""
        return -probability.log()

    def gradient_scales(self, probability: Tensor) -> Tensor:
        """Return, for each target, the gradient of `word_loss` divided by that of cross-entropy."""
        if type(self).word_loss is Trained.word_loss:
            return torch.ones_like(probability)
        clamped = probability.clamp(_MIN_PROBABILITY, _MAX_PROBABILITY).requires_grad_()
        with torch.enable_grad():
            (derivative,) = torch.autograd.grad(self.word_loss(clamped).sum(), clamped)
        return -clamped.detach() * derivative  # cross-entropy's derivative is -1 / probability


@classifier_loss("sft", label="sFT", version=1)
@dataclass(frozen=True)
class Simple(Trained):
    """Cross-entropy on the classifier alone."""

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"sft": tuned}


@classifier_loss("wft", gives={"wft": "wFT", "wft_bp": "wFT, BP decoding"}, version=1)
@dataclass(frozen=True)
class Weighted(Trained):
    """Cross-entropy of the bias product (BP): the tuned softmax times the frozen one.

    A word that the RL model is sure of then adds little to the loss.
    """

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
    """Kang et al. 2020: divide each word's row by its norm to the power `tau`. Nothing trains."""

    tau: Share = 0.2

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        weight, bias = frozen
        norms = weight.norm(dim=1, keepdim=True).clamp(min=1e-30)
        scaled_bias = bias.sign() * bias.abs() ** (1 - self.tau)
        return {"tau_norm": Classifier(weight / norms**self.tau, scaled_bias)}


@classifier_loss("focal", label="focal loss", version=1)
@dataclass(frozen=True)
class Focal(Trained):
    """Lin et al. 2017: likely targets count for less. The gradient passes through that factor."""

    gamma: Weight = 1.0

    def word_loss(self, probability: Tensor) -> Tensor:
        return -(1 - probability).pow(self.gamma) * probability.log()

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"focal": tuned}


@classifier_loss("anti_focal", label="anti-focal loss", version=1)
@dataclass(frozen=True)
class AntiFocal(Trained):
    """Raunak et al. 2020: likely targets count for more."""

    gamma: Weight = 1.0
    alpha: Weight = 1.0

    def word_loss(self, probability: Tensor) -> Tensor:
        return -(1 + self.alpha * probability).pow(self.gamma) * probability.log()

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {"anti_focal": tuned}


@dataclass(frozen=True)
class PluginLoss(Trained):
    """A plug-in's loss may be any function of the logits, so autograd finds its gradient."""

    component: ClassVar[Component]

    def methods(self, tuned: Classifier, frozen: Classifier) -> dict[str, Classifier]:
        return {self.component.name: tuned}

    @torch.enable_grad()
    def grad_logits(self, logits: Tensor, targets: Tensor, frozen_logits: Tensor) -> Tensor:
        """Return the gradient of the mean loss by the logits: [targets, vocabulary]."""
        settings = {key: getattr(self, key) for key in self.component.keys}
        logits = logits.detach().requires_grad_()
        # The plug-in gets copies, as it may change them, and the other cells still need them.
        loss = self.component.source(
            logits.clone(), targets.clone(), frozen_logits.clone(), **settings
        )
        if not (torch.is_tensor(loss) and loss.requires_grad):
            raise CapswitchError(
                f"{self.component.declared_at}: return a tensor that is computed from the logits."
            )
        return torch.autograd.grad(loss.mean(), logits)[0]


def from_function(_function: Any, component: Component) -> type:
    """Return a subclass of `PluginLoss` for a plug-in's function, with a field for each key."""
    return make_dataclass(
        component.name,
        list(component.keys),
        bases=(PluginLoss,),
        namespace={"component": component},
        frozen=True,
    )


def grid_cells(names: Sequence[str], axes: Mapping[str, Sequence[Any]]) -> dict[str, Tuning]:
    """Return a cell for each named loss and each combination of its settings' values in `axes`.

    The keys are names such as 'wft-lr0.001-beta_prime1.0'.
    """
    cells = {}
    for name in names:
        tuning_class = CLASSIFIER_LOSSES.load(name)
        loss_axes = [axes[field.name] for field in fields(tuning_class)]
        for values in product(*loss_axes):
            cell = tuning_class(*values)
            suffix = "".join(f"-{key}{value}" for key, value in asdict(cell).items())
            cells[name + suffix] = cell
    return cells
