"""A chat vision-language model, through the interface that all of transformers' have in common."""

import copy
import inspect
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.data.features.store import ImageFeatures, as_stored
from capswitch.data.hub import Hub

Size = tuple[int, int]  # a picture's width and height
_ANSWER = "Answer"


def chat_hub(place: str, revision: str | None = None) -> Hub:
    return Hub(place, "base", "a captioner, or of a chat model that takes pictures", revision)


def working_dtype(device: torch.device, precision: str) -> Any:
    """The model's own, where 16 bits are quick."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "auto" if precision == "auto" and is_native else torch.float32


def load_processor(hub: Hub) -> Any:
    """Its part for videos needs torchvision, and we can do without both."""
    config = type(hub.load(transformers.AutoConfig))
    kind = transformers.PROCESSOR_MAPPING.get(config, None)
    if find_spec("torchvision") or kind is None or "video_processor" not in kind.get_attributes():
        return hub.load(transformers.AutoProcessor)
    parts = [name for name in kind.get_attributes() if name != "video_processor"]
    return hub.load(type(kind.__name__, (kind,), {"get_attributes": classmethod(lambda _: parts)}))


class ChatModel:
    def __init__(self, hub: Hub, dtype: Any, image_size: int | None = None) -> None:
        self.hub, self.processor = hub, load_processor(hub)
        self.whole = hub.model(transformers.AutoModelForImageTextToText, dtype)
        self.whole.eval().requires_grad_(False)
        text = self.whole.config.get_text_config()
        if text.is_encoder_decoder or not hasattr(self.whole, "get_image_features"):
            kind = f"'{self.whole.config.model_type}' with '{text.model_type}'"
            raise hub.unusable(f"{kind} does not read a picture as the start of its text")
        self.decoder = self.whole.get_decoder()
        if self.decoder.get_output_embeddings() is not None:  # BLIP-2's comes with its head
            self.decoder = self.decoder.get_decoder()
        if image_size:
            self._resize(image_size)
        self.text_inputs = lru_cache(maxsize=256)(self._text_inputs)

    def _resize(self, side: int) -> None:
        """In the processor's own settings, so that an exported one does the same."""
        pictures, config = self.processor.image_processor, self.whole.config
        if hasattr(pictures, "max_image_size"):  # tiles, as in SmolVLM and Idefics3
            step = config.vision_config.patch_size * config.scale_factor
            if side % step or side > config.vision_config.image_size:
                raise CapswitchError(
                    f"chat.image_size is {side}. Give a multiple of {step}, up to "
                    f"{config.vision_config.image_size}."
                )
            pictures.do_image_splitting = False
            pictures.size = type(pictures.size)(longest_edge=side)
            pictures.max_image_size = {"longest_edge": side}
            self.processor.image_seq_len = (side // step) ** 2
        elif hasattr(pictures, "merge_size"):  # a range of areas, as in Qwen2-VL
            least = min(pictures.size["shortest_edge"], side**2)
            pictures.size = type(pictures.size)(shortest_edge=least, longest_edge=side**2)
        else:
            raise CapswitchError("This model has one picture size. Set chat.image_size to null.")

    def text(self, prompt: str, answer: str | None = None) -> str:
        """PaliGemma and BLIP-2 have no chat template, and take the prompt as it is."""
        if not getattr(self.processor, "chat_template", None):
            return prompt + (answer or "")
        asked = [{"type": "image"}, {"type": "text", "text": prompt}]
        turns = [{"role": "user", "content": asked}]
        turns += [{"role": "assistant", "content": [{"type": "text", "text": answer}]}] * bool(
            answer
        )
        return str(self.processor.apply_chat_template(turns, add_generation_prompt=not answer))

    def answer_form(self) -> tuple[str, list[int]]:
        """What the template puts before an answer, and the tokens that end one, its own first."""
        ends = self.whole.generation_config.eos_token_id
        ends = self.processor.tokenizer.eos_token_id if ends is None else ends
        ends = ends if isinstance(ends, list) else [ends]
        before, _, after = self.text("?", _ANSWER).rpartition(_ANSWER)
        closing = self.processor.tokenizer.encode(after, add_special_tokens=False)
        lead = before.removeprefix(self.text("?"))
        return lead * lead.isspace(), sorted(ends, key=lambda token: token not in closing)

    def inputs(self, prompt: str, pictures: list[Image.Image]) -> dict[str, Tensor]:
        text, bos = self.text(prompt), self.processor.tokenizer.bos_token
        # A template that writes the first token itself must not get a second.
        own = {"add_special_tokens": False} if bos and text.startswith(bos) else {}
        nested = bool(getattr(self.processor, "chat_template", None))
        images = [[each] for each in pictures] if nested else pictures
        given = self.processor(text=[text] * len(images), images=images, return_tensors="pt", **own)
        return {key: given[key] for key in given if key != "labels"}

    def _text_inputs(self, prompt: str, size: Size, count: int) -> dict[str, Tensor]:
        """All but the pixels. It depends on a picture's size alone."""
        given = self.inputs(prompt, [Image.new("RGB", size, "white")] * count)
        return {key: given[key] for key in given if not key.startswith("pixel")}

    @torch.no_grad()
    def _look(self, inputs: dict[str, Tensor]) -> Any:
        whole = self.whole
        takes = inspect.signature(whole.base_model.get_image_features).parameters
        own = {key: inputs[key].to(whole.device) for key in inputs if key in takes}
        own["pixel_values"] = own["pixel_values"].to(whole.dtype)
        return whole.get_image_features(**own, return_dict=True)

    def image_tokens(self, inputs: dict[str, Tensor]) -> Tensor:
        """Of one picture: [tokens, values]. Qwen3-VL has more for later layers, beside them."""
        seen = self._look(inputs)
        parts = [seen.pooler_output, *(getattr(seen, "deepstack_features", None) or ())]
        parts = [part if torch.is_tensor(part) else torch.cat(list(part)) for part in parts]
        return torch.cat([part.flatten(0, -2) for part in parts], dim=-1)

    def features(self, image: str, picture: Image.Image) -> ImageFeatures:
        """Each token's box is the whole picture in pixels, on which the prompt's form depends."""
        tokens = as_stored(self.image_tokens(self.inputs("?", [picture])))
        box = np.array([0, 0, *picture.size], dtype=np.float32)
        return ImageFeatures(image, tokens, np.tile(box, (len(tokens), 1)))

    @cached_property
    def _form(self) -> Any:
        """An output of the vision half, whose class and nesting the model expects back."""
        return self._look(self.inputs("?", [Image.new("RGB", (64, 64), "white")]))

    def as_seen(self, tokens: Tensor) -> Any:
        """The reverse of `image_tokens`, for [pictures, tokens, values]."""
        seen, later = copy.copy(self._form), getattr(self._form, "deepstack_features", None) or ()
        first, *others = tokens.to(self.whole.dtype).chunk(1 + len(later), dim=-1)
        seen.pooler_output = first if torch.is_tensor(seen.pooler_output) else list(first)
        if others:
            pairs = zip(others, later, strict=True)
            seen.deepstack_features = [
                own.flatten(0, 1) if torch.is_tensor(like) else list(own) for own, like in pairs
            ]
        return seen
