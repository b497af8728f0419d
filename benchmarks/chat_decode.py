"""Greedy decoding of a chat model, beside batched `generate` of `transformers`."""

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from capswitch.api.inputs import chat_tokens
from capswitch.data.chat import ChatModel, chat_hub
from capswitch.decoding.sampling import greedy
from capswitch.models.foreign.chat import ChatCaptioner

from timing import Work

_PROMPT = "Describe this image in one short sentence."
_PICTURES, _STEPS = 10, 24


def _pictures() -> list[Image.Image]:
    """Blurs of colour, each of another size."""
    random = np.random.default_rng(0)
    blurs = (random.integers(256, size=(2 + n, 3, 3), dtype="u1") for n in range(_PICTURES))
    return [Image.fromarray(blur).resize((200 + 8 * n, 160)) for n, blur in enumerate(blurs)]


def chat_decode(place: str, image_size: int | None, device: torch.device) -> tuple[Work, Work]:
    """Both sides run in float32 and start from image tokens, as the vision half is the same."""
    chat = ChatModel(chat_hub(place), torch.float32, image_size)
    chat.model.to(device)
    plain = chat.hub.model(AutoModelForImageTextToText, torch.float32).to(device).eval()
    model, pictures = ChatCaptioner(chat, _PROMPT, 0, "float32"), _pictures()
    regions = chat_tokens(chat, pictures)
    inputs = chat.inputs(_PROMPT, pictures)
    inputs = {key: value.to(device) for key, value in inputs.items() if "pixel" not in key}
    counts = regions.mask.sum(1).tolist()
    end = model.vocabulary.end

    def generate() -> torch.Tensor:
        vision_output = chat.as_vision_output(regions.features[regions.mask], counts)
        tokens = plain.generate(
            **inputs,
            mm_encoder_outputs={"image": vision_output},
            max_new_tokens=_STEPS,
            do_sample=False,
            num_beams=1,
            eos_token_id=end,
            pad_token_id=end,
        )
        return tokens[:, inputs["input_ids"].shape[1] :]

    def ours() -> torch.Tensor:
        # Another batch each time, or the body would keep the prompts that it has read.
        return greedy(model, regions._replace(), max_steps=_STEPS).sentences.tokens[:, 0]

    expected = generate()
    expected = torch.nn.functional.pad(expected, (0, _STEPS - expected.shape[1]), value=end)
    assert torch.equal(ours(), expected)
    return generate, ours
