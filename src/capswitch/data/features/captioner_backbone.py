"""The vision half of a Hugging Face captioner, with its own preprocessing and all its tokens."""

from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from capswitch.data.features.backbone import Backbone
from capswitch.data.hub import Hub


class Layout(NamedTuple):
    whole: str  # the class in transformers
    vision: str
    language: str


LAYOUTS = {
    "blip": Layout("BlipForConditionalGeneration", "vision_model", "text_decoder"),
    "git": Layout("GitForCausalLM", "git.image_encoder", ""),
    "vision-encoder-decoder": Layout("VisionEncoderDecoderModel", "encoder", "decoder"),
}


def captioner_hub(place: str, revision: str | None) -> Hub:
    wanted = "a capswitch model, or of a BLIP, GIT or VisionEncoderDecoder captioner"
    return Hub(place, "base", wanted, revision)


def load_whole(hub: Hub) -> Any:
    kind = hub.load(transformers.AutoConfig).model_type
    if kind not in LAYOUTS:
        raise hub.unusable(f"it is of the type '{kind}'")
    return hub.model(getattr(transformers, LAYOUTS[kind].whole)).eval()


class CaptionerBackbone(Backbone):
    """Always in float32, so that captions are those of the model's own `generate`."""

    def __init__(
        self,
        name: str,
        image_size: int | None,
        grid: int,
        device: torch.device,
        precision: str,
        revision: str | None = None,
    ) -> None:
        hub = captioner_hub(name, revision)
        captioner, self.processor = load_whole(hub), hub.load(AutoImageProcessor, backend="pil")
        self.revision = hub.revision
        self.model = captioner.get_submodule(LAYOUTS[captioner.config.model_type].vision).to(device)
        square, oblong = (self.prepare(Image.new("RGB", (64, height))) for height in (64, 96))
        if square.shape != oblong.shape:
            raise hub.unusable("its preprocessing does not give all pictures one size")
        super().__init__(name, square.shape[-1], 1, device)
        self.count = self([square]).shape[1]

    def prepare(self, image: Image.Image) -> NDArray[np.float32]:
        return np.asarray(self.processor(image)["pixel_values"][0], dtype=np.float32)

    def regions(self, pixels: Tensor) -> Tensor:
        hidden: Tensor = self.model(pixel_values=pixels).last_hidden_state
        return hidden

    def boxes(self) -> NDArray[np.float32]:
        return super().boxes().repeat(self.count, axis=0)

    def description(self) -> dict[str, Any]:
        details = {"kind": "captioner", "resize": "its own", "revision": self.revision}
        return super().description() | details
