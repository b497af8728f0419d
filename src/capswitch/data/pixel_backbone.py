"""A backbone with nothing to download: each grid cell's pixels, mean colour and place."""

import torch
from torch import Tensor

from capswitch.data.backbone import Backbone


class PixelBackbone(Backbone):
    def __init__(
        self, name: str, image_size: int | None, grid: int, device: torch.device, precision: str
    ) -> None:
        cell = max(1, image_size // grid) if image_size else 12
        super().__init__(name, cell * grid, grid, device)

    def regions(self, pixels: Tensor) -> Tensor:
        images, grid, cell = len(pixels), self.grid, self.image_size // self.grid
        cells = pixels.view(images, 3, grid, cell, grid, cell).permute(0, 2, 4, 1, 3, 5)
        cells = cells.reshape(images, grid * grid, 3, -1)
        colours = cells.mean(-1)
        places = torch.eye(grid * grid, device=pixels.device).expand(images, -1, -1)
        # The few values of colour and place are scaled up, so as not to be lost among the pixels.
        contrast = (cells - colours[..., None]).flatten(2)
        return torch.cat([contrast, cell * colours, cell / 2 * places], dim=-1)
