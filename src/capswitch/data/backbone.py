"""What every backbone offers: pictures in, region features out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from capswitch.data.images import squeezed
from capswitch.devices import send


class Backbone(ABC):
    def __init__(self, name: str, image_size: int, grid: int, device: torch.device) -> None:
        self.name = name
        self.image_size = image_size
        self.grid = grid
        self.device = device

    @abstractmethod
    def regions(self, pixels: Tensor) -> Tensor:
        """[images, 3, size, size] in 0..1 -> [images, regions, values]."""

    def boxes(self) -> NDArray[np.float32]:
        """Each region's x1, y1, x2, y2, as shares of the picture's width and height."""
        cells = [(x, y, x + 1, y + 1) for y in range(self.grid) for x in range(self.grid)]
        return np.array(cells, dtype=np.float32) / np.float32(self.grid)

    def description(self) -> dict[str, Any]:
        """All that it takes to make the same features from a new picture."""
        return {
            "backbone": self.name,
            "image_size": self.image_size,
            "grid": self.grid,
            "resize": "bicubic, no crop",
        }

    def prepare(self, image: Image.Image) -> NDArray[np.float32]:
        return squeezed(image, self.image_size)

    @torch.no_grad()
    def __call__(self, prepared: Sequence[NDArray[np.float32]]) -> Tensor:
        return self.regions(send(torch.from_numpy(np.stack(prepared)), self.device)).float()
