"""A Hugging Face vision model, by name or folder: one global region, then a pooled grid."""

import inspect
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from capswitch.core.cpu_tuning.frozen import freeze
from capswitch.core.devices import mixed_precision
from capswitch.data.features.backbone import Backbone
from capswitch.data.hub import Hub


class PretrainedBackbone(Backbone):
    """Its regions are the whole picture, and then the last layer pooled to grid by grid cells."""

    def __init__(
        self,
        name: str,
        image_size: int | None,
        grid: int,
        device: torch.device,
        precision: str,
        revision: str | None = None,
    ) -> None:
        hub = _backbone_hub(name, revision)
        preprocessing = hub.preprocessing()
        model = hub.model(AutoModel)
        usual_size = _usual_size(preprocessing)
        super().__init__(name, image_size or usual_size, grid, device)
        self.precision = precision
        self.revision = hub.revision
        self.model = getattr(model, "vision_model", model).to(device).eval()
        freeze(self.model)
        normalised = preprocessing.get("do_normalize", True)
        self.mean = preprocessing.get("image_mean", 0.5) if normalised else 0.0
        self.std = preprocessing.get("image_std", 0.5) if normalised else 1.0
        self.shift = torch.tensor(self.mean, device=device).view(-1, 1, 1)
        self.scale = torch.tensor(self.std, device=device).view(-1, 1, 1)
        arguments = inspect.signature(self.model.forward).parameters
        self.options = {}
        if self.image_size != usual_size and "interpolate_pos_encoding" in arguments:
            self.options["interpolate_pos_encoding"] = True

    def regions(self, pixels: Tensor) -> Tensor:
        with mixed_precision(self.device, self.precision, cpu_too=True):
            output = self.model(pixel_values=(pixels - self.shift) / self.scale, **self.options)
        hidden = output.last_hidden_state.float()
        if hidden.ndim == 4:  # a convolutional map: [images, values, height, width]
            picture = hidden.mean((2, 3))
            cells = hidden
        else:  # class and register tokens, if any, then a square of patches
            side = math.isqrt(hidden.shape[1])
            patches = hidden[:, -side * side :]
            has_class_token = hidden.shape[1] > side * side
            picture = hidden[:, 0] if has_class_token else patches.mean(1)
            cells = patches.transpose(1, 2).unflatten(2, (side, side))
        if self.device.type == "mps":  # it pools only sizes that divide evenly
            picture, cells = picture.cpu(), cells.cpu()
        pooled = nn.functional.adaptive_avg_pool2d(cells, self.grid).flatten(2).transpose(1, 2)
        return torch.cat([picture[:, None], pooled], dim=1)

    def boxes(self) -> NDArray[np.float32]:
        return np.concatenate([np.array([[0, 0, 1, 1]], dtype=np.float32), super().boxes()])

    def description(self) -> dict[str, Any]:
        details = {"revision": self.revision, "mean": self.mean, "std": self.std}
        return super().description() | details


def from_hugging_face(
    name: str,
    image_size: int | None,
    grid: int,
    device: torch.device,
    precision: str,
    revision: str | None = None,
) -> Backbone:
    """Return a detector's backbone for a DETR, and a grid's for any other vision model."""
    hub = _backbone_hub(name, revision)
    if hub.load(AutoConfig).model_type == "detr":
        from capswitch.data.features.detector import DetectorBackbone

        return DetectorBackbone(name, image_size, grid, device, precision, hub.revision)
    return PretrainedBackbone(name, image_size, grid, device, precision, hub.revision)


def _backbone_hub(name: str, revision: str | None) -> Hub:
    return Hub(name, "features.backbone", "a Hugging Face vision model, or 'pixels'", revision)


def _usual_size(preprocessing: dict[str, Any]) -> int:
    """Return the side of the pictures that the model's own image processor would give it."""
    crop_size = preprocessing.get("crop_size") if preprocessing.get("do_center_crop") else None
    size = crop_size or preprocessing.get("size") or 224
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge") or 224
    return int(size)
