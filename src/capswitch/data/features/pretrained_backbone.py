"""A Hugging Face vision model, by name or folder: one global region, then a pooled grid."""

import inspect
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, ImageProcessingMixin
from transformers.utils import logging

from capswitch.core.devices import mixed_precision
from capswitch.core.errors import CapswitchError, some
from capswitch.core.frozen import freeze
from capswitch.data.features.backbone import Backbone
from capswitch.data.hub import Hub


class PretrainedBackbone(Backbone):
    def __init__(
        self,
        name: str,
        image_size: int | None,
        grid: int,
        device: torch.device,
        precision: str,
        revision: str | None = None,
    ) -> None:
        model, preprocessing = _load(name, revision)
        usual_size = _usual_size(preprocessing)
        super().__init__(name, image_size or usual_size, grid, device)
        self.precision = precision
        self.revision = getattr(model.config, "_commit_hash", None)
        self.model = getattr(model, "vision_model", model).to(device).eval()
        freeze(self.model)
        normalised = preprocessing.get("do_normalize", True)
        self.mean = preprocessing.get("image_mean", 0.5) if normalised else 0.0
        self.std = preprocessing.get("image_std", 0.5) if normalised else 1.0
        self.shift, self.scale = (
            torch.tensor(values, device=device).view(-1, 1, 1) for values in (self.mean, self.std)
        )
        accepted = inspect.signature(self.model.forward).parameters
        resized = self.image_size != usual_size and "interpolate_pos_encoding" in accepted
        self.options = {"interpolate_pos_encoding": True} if resized else {}

    def regions(self, pixels: Tensor) -> Tensor:
        with mixed_precision(self.device, self.precision, cpu_too=True):
            output = self.model(pixel_values=(pixels - self.shift) / self.scale, **self.options)
        hidden = output.last_hidden_state.float()
        if hidden.ndim == 4:  # a convolutional map: [images, values, height, width]
            whole, cells = hidden.mean((2, 3)), hidden
        else:  # class and register tokens, if any, then a square of patches
            side = math.isqrt(hidden.shape[1])
            patches = hidden[:, -side * side :]
            whole = hidden[:, 0] if hidden.shape[1] > side * side else patches.mean(1)
            cells = patches.transpose(1, 2).unflatten(2, (side, side))
        if self.device.type == "mps":  # it pools only sizes that divide evenly
            whole, cells = whole.cpu(), cells.cpu()
        pooled = nn.functional.adaptive_avg_pool2d(cells, self.grid).flatten(2).transpose(1, 2)
        return torch.cat([whole[:, None], pooled], dim=1)

    def boxes(self) -> NDArray[np.float32]:
        return np.concatenate([np.array([[0, 0, 1, 1]], dtype=np.float32), super().boxes()])

    def description(self) -> dict[str, Any]:
        own = {"revision": self.revision, "mean": self.mean, "std": self.std}
        return super().description() | own


def from_hugging_face(name: str, *sizes: Any, **pinned: Any) -> Backbone:
    hub = Hub(name, "features.backbone", "a Hugging Face vision model, or 'pixels'", **pinned)
    if hub.load(AutoConfig).model_type == "detr":
        from capswitch.data.features.detector import DetectorBackbone

        return DetectorBackbone(name, *sizes)
    return PretrainedBackbone(name, *sizes, **pinned)


def _load(name: str, revision: str | None) -> tuple[Any, dict[str, Any]]:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        preprocessing, _ = ImageProcessingMixin.get_image_processor_dict(name, revision=revision)
        model, report = AutoModel.from_pretrained(
            name,
            revision=revision or "main",
            trust_remote_code=False,
            output_loading_info=True,
            dtype=torch.float32,
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise CapswitchError(
            f"features.backbone: '{name}' could not be loaded. Give 'pixels', or the name or "
            f"folder of a Hugging Face vision model. Cause: {str(error).strip().splitlines()[0]}"
        ) from None
    # Classification checkpoints come without a pooler, and we use none.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise CapswitchError(
            f"features.backbone: '{name}' has no weights for {some(missing)}. "
            "Give a complete checkpoint."
        )
    return model, preprocessing


def _usual_size(preprocessing: dict[str, Any]) -> int:
    cropped = preprocessing.get("do_center_crop") and preprocessing.get("crop_size")
    size = cropped or preprocessing.get("size") or 224
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge") or 224
    return int(size)
