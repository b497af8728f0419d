"""Pictures in, region features out: what every backbone offers, and one that needs no download."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from capswitch.core.devices import to_device
from capswitch.core.registry import load_entry
from capswitch.data.features.store import ImageFeatures
from capswitch.data.images import squeezed


class Backbone(ABC):
    """`prepare` each picture, call the backbone on a list of them, and `unpack` each output."""

    def __init__(self, name: str, image_size: int, grid: int, device: torch.device) -> None:
        self.name = name
        self.image_size = image_size
        self.grid = grid
        self.device = device

    @abstractmethod
    def regions(self, pixels: Tensor) -> Tensor:
        """Return [images, regions, values] for prepared pixels, [images, 3, size, size]."""

    def boxes(self) -> NDArray[np.float32]:
        """Return each region's x1, y1, x2, y2, as shares of the picture's width and height."""
        cells = [(x, y, x + 1, y + 1) for y in range(self.grid) for x in range(self.grid)]
        return np.array(cells, dtype=np.float32) / np.float32(self.grid)

    def unpack(self, image: str, regions: NDArray[np.float32]) -> ImageFeatures:
        """Return an image's features, boxes and tags, from its row of the backbone's output."""
        return ImageFeatures(image, regions, self.boxes())

    def description(self) -> dict[str, Any]:
        """Return all that it takes to make the same features from a new picture."""
        return {
            "backbone": self.name,
            "image_size": self.image_size,
            "grid": self.grid,
            "resize": "bicubic, no crop",
        }

    def prepare(self, image: Image.Image) -> NDArray[np.float32]:
        """Return a picture's pixels, [3, size, size] in 0..1."""
        return squeezed(image, self.image_size)

    @torch.no_grad()
    def __call__(self, prepared: Sequence[NDArray[np.float32]]) -> Tensor:
        pixels = to_device(torch.from_numpy(np.stack(prepared)), self.device)
        return self.regions(pixels).float()


class PixelBackbone(Backbone):
    """Has no weights. A region is a grid cell's pixels, its mean colour and its one-hot place."""

    def __init__(
        self,
        name: str,
        image_size: int | None,
        grid: int,
        device: torch.device,
        precision: str,
        revision: None = None,
    ) -> None:
        cell = max(1, image_size // grid) if image_size else 12
        super().__init__(name, cell * grid, grid, device)

    def regions(self, pixels: Tensor) -> Tensor:
        images, grid = len(pixels), self.grid
        cell = self.image_size // grid  # its side, in pixels
        cells = pixels.view(images, 3, grid, cell, grid, cell).permute(0, 2, 4, 1, 3, 5)
        cells = cells.reshape(images, grid * grid, 3, -1)
        colours = cells.mean(-1)
        places = torch.eye(grid * grid, device=pixels.device).expand(images, -1, -1)
        contrast = (cells - colours[..., None]).flatten(2)
        # The few values of colour and place are scaled up, so as not to be lost among the pixels.
        return torch.cat([contrast, cell * colours, cell / 2 * places], dim=-1)


def backbone_class(name: str, of_captioner: bool = False) -> Any:
    """Return what builds a backbone. Any name but 'pixels' is a Hugging Face model or a folder."""
    if of_captioner:
        return load_entry("capswitch.data.features.captioner_backbone:CaptionerBackbone")
    if name == "pixels":
        return PixelBackbone
    return load_entry("capswitch.data.features.pretrained_backbone:from_hugging_face")
