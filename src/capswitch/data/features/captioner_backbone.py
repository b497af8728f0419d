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
    """A family's class in transformers, and the paths of its two halves within that model."""

    model_class: str
    vision: str
    language: str


LAYOUTS = {
    "blip": Layout("BlipForConditionalGeneration", "vision_model", "text_decoder"),
    "git": Layout("GitForCausalLM", "git.image_encoder", ""),
    "vision-encoder-decoder": Layout("VisionEncoderDecoderModel", "encoder", "decoder"),
}


def captioner_hub(place: str, revision: str | None) -> Hub:
    """Return the loader of the pretrained captioner that a study names as its `base`."""
    expected_kind = "a capswitch model, or of a BLIP, GIT or VisionEncoderDecoder captioner"
    return Hub(place, "base", expected_kind, revision)


def load_transformers_captioner(hub: Hub) -> Any:
    """Return the captioner as transformers has it, with both its halves."""
    model_type = hub.load(transformers.AutoConfig).model_type
    if model_type not in LAYOUTS:
        raise hub.unusable(f"it is of the type '{model_type}'")
    model_class = getattr(transformers, LAYOUTS[model_type].model_class)
    return hub.model(model_class).eval()


class CaptionerBackbone(Backbone):
    """A captioner's image encoder. It runs in float32, so that captions match `generate`'s."""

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
        captioner = load_transformers_captioner(hub)
        self.processor = hub.load(AutoImageProcessor, backend="pil")
        self.revision = hub.revision
        layout = LAYOUTS[captioner.config.model_type]
        self.model = captioner.get_submodule(layout.vision).to(device)
        square = self.prepare(Image.new("RGB", (64, 64)))
        oblong = self.prepare(Image.new("RGB", (64, 96)))
        if square.shape != oblong.shape:
            raise hub.unusable("its preprocessing does not give all pictures one size")
        super().__init__(name, square.shape[-1], 1, device)
        self.token_count = self([square]).shape[1]

    def prepare(self, image: Image.Image) -> NDArray[np.float32]:
        """Return a picture's pixels, [3, size, size], as the captioner's processor makes them."""
        return np.asarray(self.processor(image)["pixel_values"][0], dtype=np.float32)

    def regions(self, pixels: Tensor) -> Tensor:
        hidden: Tensor = self.model(pixel_values=pixels).last_hidden_state
        return hidden

    def boxes(self) -> NDArray[np.float32]:
        """Return the whole picture as the box of every token."""
        return super().boxes().repeat(self.token_count, axis=0)

    def description(self) -> dict[str, Any]:
        details = {"kind": "captioner", "resize": "its own", "revision": self.revision}
        return super().description() | details
