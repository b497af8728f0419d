"""An object detector of DETR's kind, by name or folder, and the backbone that it makes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import AutoConfig, DetrForObjectDetection, DetrImageProcessorPil, ResNetConfig

from capswitch.core.devices import mixed_precision
from capswitch.data.features.backbone import Backbone
from capswitch.data.features.store import ImageFeatures
from capswitch.data.hub import Hub

SURE = 0.7  # the probability above which an object counts as there
_SHORT_SIDE = 480  # the smallest that DETR was trained on, and three times as quick as its largest
_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
# The checkpoints have timm's names, but timm would bring torchvision. transformers has the net too.
_NAMES = {
    r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
    r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    **{rf"\.layer{n + 1}\.": f".encoder.stages.{n}.layers." for n in range(4)},
    **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}


class Detections(NamedTuple):
    """A row for each of the detector's queries, most of which find nothing."""

    scores: Tensor  # [queries, classes]
    boxes: Tensor  # [queries, 4]: x1, y1, x2, y2, as shares of the picture
    features: Tensor  # [queries, values]


class Detector:
    def __init__(
        self, place: str, key: str, device: torch.device, revision: str | None = None
    ) -> None:
        hub = Hub(place, key, "a DETR, such as facebook/detr-resnet-50", revision)
        self.revision = hub.revision
        config, options = hub.load(AutoConfig), {}
        if config.model_type != "detr":
            raise hub.unusable(f"it is a '{config.model_type}'")
        if getattr(config.backbone_config, "backbone", None) in _DEPTHS and not config.dilation:
            depths = _DEPTHS[config.backbone_config.backbone]
            config.backbone_config = ResNetConfig(depths=depths, out_features=["stage4"])
            options = {"key_mapping": _NAMES}
        self.model = hub.model(DetrForObjectDetection, config=config, **options).to(device).eval()
        self.processor = hub.load(DetrImageProcessorPil)
        side = min(_SHORT_SIDE, self.processor.size["shortest_edge"])
        self.size = {"shortest_edge": side, "longest_edge": 2 * side}

    @torch.no_grad()
    def __call__(self, picture: Image.Image) -> Detections:
        """One at a time, as padding would make a picture's result depend on the others."""
        inputs = self.processor(picture, size=self.size, return_tensors="pt")
        found = self.detect(inputs["pixel_values"].to(self.model.device))
        return Detections(*(each[0] for each in found))

    def detect(self, pixels: Tensor) -> Detections:
        """Of a normalised batch."""
        output = self.model(pixel_values=pixels)
        centres, sides = output.pred_boxes.float().chunk(2, -1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], -1).clamp(0, 1)
        scores = output.logits.float().softmax(-1)[..., :-1]
        return Detections(scores, boxes, output.last_hidden_state.float())


class DetectorBackbone(Backbone):
    """The whole picture, and then the grid² surest detections.

    A region is the mean of the last convolutional map within its box, and its query's state.
    """

    def __init__(
        self,
        name: str,
        image_size: int | None,
        grid: int,
        device: torch.device,
        precision: str,
        revision: str | None = None,
    ) -> None:
        self.detector = Detector(name, "features.backbone", device, revision)
        self.precision = precision
        super().__init__(name, image_size or self.detector.size["shortest_edge"], grid, device)
        self.mean, self.std = (
            torch.tensor(values, device=device).view(-1, 1, 1)
            for values in (self.detector.processor.image_mean, self.detector.processor.image_std)
        )

    def regions(self, pixels: Tensor) -> Tensor:
        """Each row ends with its box, and its class if that is sure, for `unpack` to take off."""
        model, maps = self.detector.model, list[Tensor]()
        keep = model.model.input_projection.register_forward_pre_hook
        with (
            keep(lambda _, inputs: maps.append(inputs[0].float())),
            mixed_precision(self.device, self.precision, cpu_too=True),
        ):
            scores, boxes, states = self.detector.detect((pixels - self.mean) / self.std)
        sureness, classes = scores.max(-1, keepdim=True)
        found = torch.cat([states, boxes, classes.masked_fill(sureness < SURE, -1)], -1)
        surest = sureness.argsort(dim=1, descending=True, stable=True)[:, : self.grid**2]
        found = found.take_along_dim(surest, 1)
        picture = found.mean(1, keepdim=True)
        picture[..., -5:] = picture.new_tensor([0, 0, 1, 1, -1])
        found = torch.cat([picture, found], 1)
        return torch.cat([pooled_within(maps[0], found[..., -5:-1]), found], -1)

    def unpack(self, image: str, regions: NDArray[np.float32]) -> ImageFeatures:
        names = self.detector.model.config.id2label
        tags = " ".join(names[int(each)] for each in regions[:, -1] if each >= 0)
        return ImageFeatures(image, regions[:, :-5], regions[:, -5:-1], tags)

    def description(self) -> dict[str, Any]:
        description = super().description() | {"kind": "detector"}
        if self.detector.revision:
            description["revision"] = self.detector.revision
        return description


def pooled_within(maps: Tensor, boxes: Tensor) -> Tensor:
    """[images, values, height, width] -> [images, boxes, values]. A cell counts by its overlap."""

    def overlaps(cells: int, start: Tensor, end: Tensor) -> Tensor:
        edges = torch.arange(cells + 1, device=maps.device) / cells
        shared = (end.minimum(edges[1:]) - start.maximum(edges[:-1])).clamp(min=0) + 1e-9
        return shared / shared.sum(-1, keepdim=True)

    left, top, right, bottom = boxes.split(1, -1)
    rows, columns = overlaps(maps.shape[2], top, bottom), overlaps(maps.shape[3], left, right)
    return (rows[..., None] * columns[..., None, :]).flatten(2) @ maps.flatten(2).mT
