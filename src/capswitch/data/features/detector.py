"""An object detector of DETR's kind, by name or folder."""

from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoConfig, DetrForObjectDetection, DetrImageProcessorPil, ResNetConfig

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
    def __init__(self, place: str, key: str, device: torch.device) -> None:
        hub = Hub(place, key, "a DETR, such as facebook/detr-resnet-50")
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
        output = self.model(**inputs.to(self.model.device))
        centres, sides = output.pred_boxes[0].chunk(2, -1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], -1).clamp(0, 1)
        return Detections(output.logits[0].softmax(-1)[:, :-1], boxes, output.last_hidden_state[0])
