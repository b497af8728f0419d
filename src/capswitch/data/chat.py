"""A chat vision-language model, through the interface that all of transformers' have in common."""

import copy
import inspect
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capswitch.core.cpu_tuning.frozen import use_loop_layers
from capswitch.core.errors import CapswitchError
from capswitch.data.features.store import ImageFeatures, as_stored
from capswitch.data.hub import Hub

Size = tuple[int, int]  # a picture's width and height
_ANSWER = "Answer"  # stands in for an answer, to see what the template puts around one


def chat_hub(place: str, revision: str | None = None) -> Hub:
    """Return the loader of the chat model that a study names as its `base`."""
    return Hub(place, "base", "a captioner, or of a chat model that takes pictures", revision)


def working_dtype(device: torch.device, precision: str) -> Any:
    """Return the dtype to load with: the checkpoint's ('auto') if bfloat16 is quick, or float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "auto" if precision == "auto" and is_native else torch.float32


def load_processor(hub: Hub) -> Any:
    """Return the model's processor, less any part for videos if torchvision is not installed."""
    config_class = type(hub.load(transformers.AutoConfig))
    processor_class = transformers.PROCESSOR_MAPPING.get(config_class, None)
    if find_spec("torchvision") or processor_class is None:
        return hub.load(transformers.AutoProcessor)
    parts = processor_class.get_attributes()
    if "video_processor" not in parts:
        return hub.load(transformers.AutoProcessor)
    other_parts = [name for name in parts if name != "video_processor"]
    overrides = {"get_attributes": classmethod(lambda _: other_parts)}
    # The subclass keeps the name, which is saved with the processor.
    return hub.load(type(processor_class.__name__, (processor_class,), overrides))


class ChatTemplate:
    """How a chat model writes a conversation. It needs none of the model's weights."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.processor = load_processor(hub)

    @property
    def has_template(self) -> bool:
        """PaliGemma and BLIP-2 have no chat template, and take the prompt as it is."""
        return bool(getattr(self.processor, "chat_template", None))

    def text(self, prompt: str, answer: str | None = None) -> str:
        """Return the conversation about one picture, as the chat template writes it."""
        if not self.has_template:
            return prompt + (answer or "")
        question = [{"type": "image"}, {"type": "text", "text": prompt}]
        messages = [{"role": "user", "content": question}]
        if answer:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        return str(self.processor.apply_chat_template(messages, add_generation_prompt=not answer))

    def answer_format(self, generation_config: Any) -> tuple[str, list[int]]:
        """Return the white space that the template puts before an answer, and the end tokens.

        An end token that the template itself writes after an answer comes first.
        """
        tokenizer = self.processor.tokenizer
        eos = generation_config.eos_token_id
        if eos is None:
            eos = tokenizer.eos_token_id
        end_tokens = eos if isinstance(eos, list) else [eos]
        before, _, after = self.text("?", _ANSWER).rpartition(_ANSWER)
        closing_tokens = tokenizer.encode(after, add_special_tokens=False)
        prefix = before.removeprefix(self.text("?"))
        if not prefix.isspace():
            prefix = ""
        return prefix, sorted(end_tokens, key=lambda token: token not in closing_tokens)


class ChatModel(ChatTemplate):
    """A frozen transformers model with its processor. `decoder` is its language half, headless."""

    def __init__(self, hub: Hub, dtype: Any, image_size: int | None = None) -> None:
        super().__init__(hub)
        self.model = hub.model(transformers.AutoModelForImageTextToText, dtype)
        self.model.eval().requires_grad_(False)
        text_config = self.model.config.get_text_config()
        if text_config.is_encoder_decoder or not hasattr(self.model, "get_image_features"):
            kind = f"'{self.model.config.model_type}' with '{text_config.model_type}'"
            raise hub.unusable(f"{kind} does not read a picture as the start of its text")
        self.decoder = self.model.get_decoder()
        if self.decoder.get_output_embeddings() is not None:  # BLIP-2's comes with its head
            self.decoder = self.decoder.get_decoder()
        use_loop_layers(self.decoder)
        if image_size:
            self.set_image_size(image_size)
        self.text_inputs = lru_cache(maxsize=4096)(self._text_inputs)

    @property
    def max_area(self) -> int | None:
        """The most pixels that it keeps of a picture, if it takes a range of areas as Qwen2-VL."""
        image_processor = self.processor.image_processor
        if hasattr(image_processor, "merge_size") and image_processor.size.get("shortest_edge"):
            return int(image_processor.size["longest_edge"])
        return None

    def set_image_size(self, side: int, key: str = "chat.image_size") -> None:
        """Change the processor's settings, so that an exported processor resizes alike.

        `key` is what the user calls this size.
        """
        image_processor = self.processor.image_processor
        config = self.model.config
        if hasattr(image_processor, "max_image_size"):  # tiles, as in SmolVLM and Idefics3
            step = config.vision_config.patch_size * config.scale_factor
            if side % step or side > config.vision_config.image_size:
                raise CapswitchError(
                    f"{key} is {side}. Give a multiple of {step}, up to "
                    f"{config.vision_config.image_size}."
                )
            image_processor.do_image_splitting = False
            image_processor.size = type(image_processor.size)(longest_edge=side)
            image_processor.max_image_size = {"longest_edge": side}
            self.processor.image_seq_len = (side // step) ** 2
        elif self.max_area:
            size = image_processor.size
            min_area = min(size["shortest_edge"], side**2)
            image_processor.size = type(size)(shortest_edge=min_area, longest_edge=side**2)
        else:
            raise CapswitchError(f"This model has one picture size. Leave {key} unset.")

    def inputs(self, prompt: str, pictures: list[Image.Image]) -> dict[str, Tensor]:
        """Return the model's inputs for a batch that has this prompt for each picture."""
        text = self.text(prompt)
        options: dict[str, Any] = {"return_tensors": "pt"}
        bos = self.processor.tokenizer.bos_token
        if bos and text.startswith(bos):  # the template wrote it, so it must not get a second
            options["add_special_tokens"] = False
        images = [[picture] for picture in pictures] if self.has_template else pictures
        batch = self.processor(text=[text] * len(images), images=images, **options)
        return {key: batch[key] for key in batch if key != "labels"}

    def _text_inputs(self, prompt: str, size: Size) -> dict[str, Tensor]:
        """Return `inputs` for one picture, less the pixels. The rest depends on its size alone."""
        inputs = self.inputs(prompt, [Image.new("RGB", size, "white")])
        return {key: value for key, value in inputs.items() if not key.startswith("pixel")}

    def padded_text_inputs(self, prompt: str, sizes: Sequence[Size]) -> dict[str, Tensor]:
        """Return `text_inputs` for a batch of pictures of any sizes.

        Padding goes on the right, where it moves no token's position.
        """
        rows = [self.text_inputs(prompt, size) for size in sizes]
        tokenizer = self.processor.tokenizer
        pad_token = tokenizer.pad_token_id
        if pad_token is None:
            pad_token = tokenizer.eos_token_id
        batch = {}
        for key in rows[0]:
            if all(row[key].shape == row["input_ids"].shape for row in rows):  # for each token
                fill = pad_token if key == "input_ids" else 0
                sequences = [row[key][0] for row in rows]
                batch[key] = pad_sequence(sequences, batch_first=True, padding_value=fill)
            else:
                batch[key] = torch.cat([row[key] for row in rows])
        return batch

    @torch.no_grad()
    def _run_vision(self, inputs: dict[str, Tensor]) -> Any:
        """Return the vision half's output, as transformers gives it."""
        device = self.model.device
        accepted = inspect.signature(self.model.base_model.get_image_features).parameters
        arguments = {key: value.to(device) for key, value in inputs.items() if key in accepted}
        arguments["pixel_values"] = arguments["pixel_values"].to(self.model.dtype)
        return self.model.get_image_features(**arguments, return_dict=True)

    def image_tokens(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return the embeddings that stand for one picture in the text, [tokens, values].

        Qwen3-VL has more for later layers. Those are appended to each token's values.
        """
        output = self._run_vision(inputs)
        parts = [output.pooler_output, *_deepstack_features(output)]
        tensors = [part if torch.is_tensor(part) else torch.cat(list(part)) for part in parts]
        return torch.cat([tensor.flatten(0, -2) for tensor in tensors], dim=-1)

    def features(self, image: str, picture: Image.Image) -> ImageFeatures:
        """Return a picture's image tokens, for the store."""
        return self.features_of_inputs(image, self.inputs("?", [picture]), picture.size)

    def features_of_inputs(
        self, image: str, inputs: dict[str, Tensor], size: Size
    ) -> ImageFeatures:
        """Return `features`, given the `inputs` of a picture of this size.

        Each token's box is the whole picture in pixels, as the prompt's tokens depend on that size.
        """
        tokens = as_stored(self.image_tokens(inputs))
        box = np.array([0, 0, *size], dtype=np.float32)
        return ImageFeatures(image, tokens, np.tile(box, (len(tokens), 1)))

    @cached_property
    def _example_vision_output(self) -> Any:
        """Return an output of the vision half, whose class and nesting the model expects back."""
        return self._run_vision(self.inputs("?", [Image.new("RGB", (64, 64), "white")]))

    def as_vision_output(self, tokens: Tensor, counts: list[int]) -> Any:
        """Return image tokens as the vision half gives them: undo `image_tokens`.

        `tokens` is [tokens, values], of one picture after another, and `counts` has their numbers.
        """
        output = copy.copy(self._example_vision_output)
        examples = [output.pooler_output, *_deepstack_features(output)]
        parts = tokens.to(self.model.dtype).chunk(len(examples), dim=-1)
        output.pooler_output, *deepstack = (
            _nested_like(example, part, counts)
            for example, part in zip(examples, parts, strict=True)
        )
        if deepstack:
            output.deepstack_features = deepstack
        return output


def _nested_like(example: Any, tokens: Tensor, counts: list[int]) -> Any:
    """Return [tokens, values] in the example's form: a list of pictures, flat, or in tiles."""
    if not torch.is_tensor(example):
        return list(tokens.split(counts))
    if example.ndim == 2:
        return tokens
    return tokens.reshape(-1, math.gcd(*counts), tokens.shape[-1])


def _deepstack_features(vision_output: Any) -> Sequence[Any]:
    """Return what Qwen3-VL adds to its language half's later layers. Other models have none."""
    return getattr(vision_output, "deepstack_features", None) or ()
