"""The code in a model card. Each snippet runs as it stands, in the card's folder."""

from collections.abc import Sequence

_CHAT = """\
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

folder = "."  # or this model's name on the Hub
model = AutoModelForImageTextToText.from_pretrained(folder)
processor = AutoProcessor.from_pretrained(folder)

picture = Image.open("picture.jpg").convert("RGB")
prompt = {prompt!r}
{make_inputs}
tokens = model.generate(**inputs.to(model.device, model.dtype), max_new_tokens={max_steps})
answer = tokens[0, inputs["input_ids"].shape[1] :]
print(processor.decode(answer, skip_special_tokens=True).strip())"""
_INPUTS_BY_TEMPLATE = """\
content = [{"type": "image", "image": picture}, {"type": "text", "text": prompt}]
inputs = processor.apply_chat_template(
    [{"role": "user", "content": content}],
    add_generation_prompt=True,
    tokenize=True,
    return_dict=True,
    return_tensors="pt",
)"""
_INPUTS_WITHOUT_TEMPLATE = 'inputs = processor(images=picture, text=prompt, return_tensors="pt")'
_CAPTIONER = """\
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoTokenizer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

folder = "."  # or this model's name on the Hub
model = AutoModelForImageTextToText.from_pretrained(folder)
processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
tokenizer = AutoTokenizer.from_pretrained(folder)

inputs = processor(Image.open("picture.jpg").convert("RGB"), return_tensors="pt")
tokens = model.generate(**inputs, max_new_tokens={max_steps}, do_sample=False, num_beams=1)
print(tokenizer.decode(tokens[0], skip_special_tokens=True).strip())"""


def capswitch_snippet(picture: str, plugins: Sequence[str], *, has_switch: bool) -> str:
    """Return Python that captions the file `picture`, given the plug-ins that the model needs."""
    arguments = f'".", plugins={list(plugins)!r}' if plugins else '"."'
    lines = [
        "import capswitch",
        "",
        f"model = capswitch.load({arguments})  # this folder, or the model's name on the Hub",
        f'print(model.caption("{picture}")[0])',
    ]
    if has_switch:
        lines.append(f'print(model.caption("{picture}", detail=0)[0])  # without the switch')
    return "\n".join(lines)


def chat_snippet(prompt: str, max_steps: int, *, has_template: bool) -> str:
    """Return Python that asks a chat model about a picture, with transformers alone."""
    make_inputs = _INPUTS_BY_TEMPLATE if has_template else _INPUTS_WITHOUT_TEMPLATE
    return _CHAT.format(prompt=prompt, make_inputs=make_inputs, max_steps=max_steps)


def captioner_snippet(max_steps: int) -> str:
    """Return Python that captions with BLIP, GIT or an encoder-decoder, with transformers alone."""
    return _CAPTIONER.format(max_steps=max_steps)
