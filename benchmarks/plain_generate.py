"""Caption a folder with batched `generate`, as a user's script would. Time it beside `caption`.

python benchmarks/plain_generate.py HuggingFaceTB/SmolVLM-256M-Instruct photos/ 16
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

PROMPT = "Describe this image in one short sentence."
ONE_TILE = {"do_image_splitting": False, "size": {"longest_edge": 512}}  # as `caption` has it
MAX_TOKENS = 48


def main(name: str, folder: Path, batch_size: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = AutoProcessor.from_pretrained(name, **ONE_TILE)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype="auto").to(device)
    question = [{"type": "image"}, {"type": "text", "text": PROMPT}]
    turns = [{"role": "user", "content": question}]
    text = processor.apply_chat_template(turns, add_generation_prompt=True)
    files = sorted(folder.glob("*.jpg"))
    for first in range(0, len(files), batch_size):
        batch = files[first : first + batch_size]
        pictures = [[Image.open(file).convert("RGB")] for file in batch]
        inputs = processor(text=[text] * len(batch), images=pictures, return_tensors="pt")
        inputs = inputs.to(device, model.dtype)
        tokens = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        answers = tokens[:, inputs["input_ids"].shape[1] :]
        captions = processor.batch_decode(answers, skip_special_tokens=True)
        for file, caption in zip(batch, captions, strict=True):
            print(f"{file}\t{' '.join(caption.split())}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
