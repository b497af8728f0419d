"""An object detector of DETR's kind, by name or folder, and the backbone that it makes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from transformers import AutoConfig, DetrForObjectDetection, DetrImageProcessorPil, ResNetConfig

from capswitch.core.devices import mixed_precision
from capswitch.data.features.backbone import Backbone
from capswitch.data.features.store import ImageFeatures
from capswitch.data.hub import Hub

MIN_CONFIDENCE = 0.7  # the probability above which an object counts as there
_NO_CLASS = -1
_SHORT_SIDE = 480  # the smallest that DETR was trained on, and three times as quick as its largest
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
# The checkpoints have timm's names, but timm would bring torchvision. transformers has the net too.
_KEYS_FROM_TIMM = {
    r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
    r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    **{rf"\.layer{stage + 1}\.": f".encoder.stages.{stage}.layers." for stage in range(4)},
    **{rf"\.conv{layer + 1}\.": f".layer.{layer}.convolution." for layer in range(3)},
    **{rf"\.bn{layer + 1}\.": f".layer.{layer}.normalization." for layer in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}


class Detections(NamedTuple):
    """A row for each of the detector's queries, most of which find nothing."""

    scores: Tensor  # [queries, classes]
    boxes: Tensor  # [queries, 4]: x1, y1, x2, y2, as shares of the picture
    features: Tensor  # [queries, values]


class Detector:
    """A pretrained DETR. `key` is the parameter that names it, for messages."""

    def __init__(
        self, place: str, key: str, device: torch.device, revision: str | None = None
    ) -> None:
        hub = Hub(place, key, "a DETR, such as facebook/detr-resnet-50", revision)
        self.revision = hub.revision
        config = hub.load(AutoConfig)
        if config.model_type != "detr":
            raise hub.unusable(f"it is a '{config.model_type}'")
        options = {}
        timm_name = getattr(config.backbone_config, "backbone", None)
        if timm_name in _RESNET_DEPTHS and not config.dilation:
            depths = _RESNET_DEPTHS[timm_name]
            config.backbone_config = ResNetConfig(depths=depths, out_features=["stage4"])
            options = {"key_mapping": _KEYS_FROM_TIMM}
        self.model = hub.model(DetrForObjectDetection, config=config, **options).to(device).eval()
        self.processor = hub.load(DetrImageProcessorPil)
        side = min(_SHORT_SIDE, self.processor.size["shortest_edge"])
        self.size = {"shortest_edge": side, "longest_edge": 2 * side}

    @torch.no_grad()
    def __call__(self, picture: Image.Image) -> Detections:
        """Return one picture's detections. In a batch, padding would make them depend on others."""
        inputs = self.processor(picture, size=self.size, return_tensors="pt")
        scores, boxes, features = self.detect(inputs["pixel_values"].to(self.model.device))
        return Detections(scores[0], boxes[0], features[0])

    def detect(self, pixels: Tensor) -> Detections:
        """Return a batch of detections, for normalised pixels [images, 3, height, width]."""
        output = self.model(pixel_values=pixels)
        centres, sides = output.pred_boxes.float().chunk(2, -1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], -1).clamp(0, 1)
        scores = output.logits.float().softmax(-1)[..., :-1]  # the last class is "no object"
        return Detections(scores, boxes, output.last_hidden_state.float())


class DetectorBackbone(Backbone):
    """Its regions are the whole picture, and then the grid² most confident detections.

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
        processor = self.detector.processor
        self.mean = torch.tensor(processor.image_mean, device=device).view(-1, 1, 1)
        self.std = torch.tensor(processor.image_std, device=device).view(-1, 1, 1)

    def regions(self, pixels: Tensor) -> Tensor:
        """Return [images, regions, values + 5], of which `unpack` takes the last five off.

        Those are the region's box, and its class, which is -1 if the detector is not confident.
        """
        feature_maps: list[Tensor] = []

        def keep_feature_map(_: nn.Module, inputs: Any) -> None:
            feature_maps.append(inputs[0].float())

        projection = self.detector.model.model.input_projection
        with (
            projection.register_forward_pre_hook(keep_feature_map),
            mixed_precision(self.device, self.precision, cpu_too=True),
        ):
            scores, boxes, states = self.detector.detect((pixels - self.mean) / self.std)
        confidence, classes = scores.max(-1, keepdim=True)
        classes = classes.masked_fill(confidence < MIN_CONFIDENCE, _NO_CLASS)
        queries = torch.cat([states, boxes, classes], -1)
        best = confidence.argsort(dim=1, descending=True, stable=True)[:, : self.grid**2]
        objects = queries.take_along_dim(best, 1)
        picture = objects.mean(1, keepdim=True)
        picture[..., -5:] = picture.new_tensor([0, 0, 1, 1, _NO_CLASS])
        regions = torch.cat([picture, objects], 1)
        pooled = pooled_within(feature_maps[0], regions[..., -5:-1])
        return torch.cat([pooled, regions], -1)

    def unpack(self, image: str, regions: NDArray[np.float32]) -> ImageFeatures:
        features, boxes, classes = regions[:, :-5], regions[:, -5:-1], regions[:, -1]
        labels = self.detector.model.config.id2label
        tags = " ".join(labels[int(index)] for index in classes if index != _NO_CLASS)
        return ImageFeatures(image, features, boxes, tags)

    def description(self) -> dict[str, Any]:
        description = super().description() | {"kind": "detector"}
        if self.detector.revision:
            description["revision"] = self.detector.revision
        return description


def pooled_within(maps: Tensor, boxes: Tensor) -> Tensor:
    """Return the mean of the map within each box, [images, boxes, values].

    `maps` is [images, values, height, width], and `boxes` [images, boxes, 4] in shares of the
    picture. A cell counts by its overlap with the box.
    """

    def axis_weights(cells: int, start: Tensor, end: Tensor) -> Tensor:
        edges = torch.arange(cells + 1, device=maps.device) / cells
        overlap = (end.minimum(edges[1:]) - start.maximum(edges[:-1])).clamp(min=0) + 1e-9
        return overlap / overlap.sum(-1, keepdim=True)

    left, top, right, bottom = boxes.split(1, -1)
    row_weights = axis_weights(maps.shape[2], top, bottom)
    column_weights = axis_weights(maps.shape[3], left, right)
    cell_weights = row_weights[..., None] * column_weights[..., None, :]
    return cell_weights.flatten(2) @ maps.flatten(2).mT
