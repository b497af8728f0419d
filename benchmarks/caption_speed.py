"""Time a chat model from picture to caption: by `generate`, by `caption`, and by `contrastive`.

The model must cut pictures into tiles, as SmolVLM does. Every side sees one tile, in the same
precision, and has loaded the chat model before the clock starts. See docs/speed.md.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

import capswitch
from capswitch.api.input_files import expand_inputs
from capswitch.config.schema import DEFAULT_PROMPT
from capswitch.core.devices import choose_device, describe_device
from capswitch.data.chat import chat_hub, load_processor, working_dtype

from timing import seconds

_MAX_TOKENS = 48
Caption = Callable[[list[Path]], list[str]]


def generate_script(place: str, device: torch.device, batch_size: int) -> Caption:
    """Return what a user of transformers would write."""
    model = AutoModelForImageTextToText.from_pretrained(place, dtype=working_dtype(device, "auto"))
    model.to(device).eval()
    processor = load_processor(chat_hub(place))
    processor.image_processor.do_image_splitting = False
    question = [{"type": "image"}, {"type": "text", "text": DEFAULT_PROMPT}]
    messages = [{"role": "user", "content": question}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    size = processor.image_processor.max_image_size

    def caption(files: list[Path]) -> list[str]:
        captions = []
        for first in range(0, len(files), batch_size):
            images = [[Image.open(file).convert("RGB")] for file in files[first:][:batch_size]]
            texts = [text] * len(images)
            inputs = processor(text=texts, images=images, size=size, return_tensors="pt")
            inputs = inputs.to(device, model.dtype)
            tokens = model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
            answers = tokens[:, inputs["input_ids"].shape[1] :]
            captions += processor.batch_decode(answers, skip_special_tokens=True)
        return [" ".join(caption.split()) for caption in captions]

    return caption


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a chat model's folder or name")
    parser.add_argument("pictures", type=Path, help="a folder")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--limit", type=int, help="take only the first so many pictures")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--generate-batch", type=int, default=32, help="the script's batch size")
    parser.add_argument("--warm-up", type=int, default=32, help="pictures that go first, untimed")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    files = list(expand_inputs(arguments.pictures))[: arguments.limit]
    model = capswitch.load(arguments.model, device=arguments.device, max_tokens=_MAX_TOKENS)
    sides: dict[str, Caption] = {
        "generate": generate_script(arguments.model, device, arguments.generate_batch),
        "plain": model.caption,
        "contrastive": partial(model.caption, method="contrastive"),
    }
    for caption in sides.values():
        caption(files[: arguments.warm_up])

    captions: dict[str, list[str]] = {}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(arguments.rounds):
        for name, caption in sides.items():
            times[name].append(seconds(lambda: captions.update({name: caption(files)})))  # noqa: B023

    print(f"{len(files)} pictures on {describe_device(device)}, {torch.get_num_threads()} threads")
    for name in sides:
        each = ", ".join(f"{1000 * taken / len(files):.1f}" for taken in times[name])
        print(f"{name:12} ms a picture in each round: {each}")
    for slower, quicker in (("generate", "plain"), ("contrastive", "plain")):
        ratio = median(a / b for a, b in zip(times[slower], times[quicker], strict=True))
        print(f"time of {slower} over that of {quicker}: {ratio:.2f}")
    equal = sum(a == b for a, b in zip(captions["generate"], captions["plain"], strict=True))
    print(f"plain equals generate for {equal} of {len(files)}; 16 bits round differently")


if __name__ == "__main__":
    main()
