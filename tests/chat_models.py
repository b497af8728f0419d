"""Small random chat models of the real classes, with their processors."""

import tokenizers
import torch
import transformers as hf

from pretrained_models import WORDS

SPECIAL = ["<pad>", "<bos>", "<eos>", "<end>", "<image>", "<boi>", "<eoi>", "<video>"]
SPECIAL += ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
PIECES = [*SPECIAL, "<unk>", *WORDS, "A", "The", ".", "?", "user", "assistant", "Say", "it", "\n"]
ID = {piece: number for number, piece in enumerate(PIECES)}
_SIZES = {"intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
_VISION = {**_SIZES, "hidden_size": 12, "image_size": 16, "patch_size": 4}
_TOKENS = {"vocab_size": len(PIECES), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_TEXT = {**_SIZES, **_TOKENS, "hidden_size": 16, "num_key_value_heads": 1, "head_dim": 8}
_SQUARE = {"size": {"height": 16, "width": 16}}


def _tokenizer(ids=ID, **named):
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokens = {f"{name}_token": f"<{name}>" for name in ("pad", "bos", "eos", "unk")}
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=core, **tokens, extra_special_tokens=named
    )
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    return tokenizer


def _template(picture):
    template = (
        "<bos>{% for m in messages %}{{ m.role }} {% for c in m.content %}"
        "{{ c.text if c.type == 'text' else 'PICTURE' }}{% endfor %}<end>{% endfor %}"
        "{% if add_generation_prompt %}assistant{% endif %}"
    )
    return {"chat_template": template.replace("PICTURE", picture)}


def _idefics3(tiles=1):
    config = hf.Idefics3Config(
        text_config=_TEXT, vision_config=_VISION, image_token_id=4, pad_token_id=0
    )
    sizes = {"size": {"longest_edge": 16 * tiles}, "max_image_size": {"longest_edge": 16}}
    pictures = hf.Idefics3ImageProcessorPil(**sizes, do_image_splitting=tiles > 1)
    return config, hf.Idefics3Processor(pictures, _tokenizer(), 4, **_template("<image>"))


def _llava():
    vision = hf.CLIPVisionConfig(**_VISION)
    config = hf.LlavaConfig(
        text_config=hf.LlamaConfig(**_TEXT), vision_config=vision, image_token_index=4
    )
    pictures = hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    own = {"num_additional_image_tokens": 1, **_template("<image>")}
    return config, hf.LlavaProcessor(pictures, _tokenizer(), 4, "default", **own)


def _qwen(kind, rope, text=_TEXT, max_area=2000, **vision):
    text = text | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1], **rope}}
    ids = {
        "image_token_id": 4,
        "video_token_id": 7,
        "vision_start_token_id": 5,
        "vision_end_token_id": 6,
    }
    vision = {"depth": 2, "num_heads": 2, "patch_size": 4} | vision
    config = getattr(hf, f"{kind}Config")(text_config=text, vision_config=vision, **ids)
    pictures = hf.Qwen2VLImageProcessorPil(
        patch_size=vision["patch_size"], size={"shortest_edge": 64, "longest_edge": max_area}
    )
    fillers = {f"w{number}": number for number in range(len(ID), text["vocab_size"])}
    tokenizer = _tokenizer(ID | fillers, image_token="<image>", video_token="<video>")
    return config, pictures, tokenizer, _template("<boi><image><eoi>")["chat_template"]


def qwen_of_7b_size():
    """Return the config, picture processor, tokenizer and template at Qwen2.5-VL-7B's sizes."""
    text = _TOKENS | {"vocab_size": 152_064, "hidden_size": 3584, "intermediate_size": 18_944}
    text |= {"num_hidden_layers": 28, "num_attention_heads": 28, "num_key_value_heads": 4}
    vision = {"depth": 32, "num_heads": 16, "patch_size": 14, "hidden_size": 1280}
    vision |= {"intermediate_size": 3420, "out_hidden_size": 3584}
    return _qwen("Qwen2_5_VL", {"mrope_section": [16, 24, 24]}, text, 12_845_056, **vision)


def _paligemma(**text):
    text = _TEXT | {"model_type": "gemma"} | text
    vision = _VISION | {"model_type": "siglip_vision_model", "vision_use_head": False}
    sizes = {"projection_dim": 16, "hidden_size": 16, "vocab_size": len(PIECES)}
    config = hf.PaliGemmaConfig(
        text_config=text, vision_config=vision, image_token_index=4, **sizes
    )
    pictures = hf.SiglipImageProcessorPil(**_SQUARE)
    pictures.image_seq_length = 16
    return config, hf.PaliGemmaProcessor(pictures, _tokenizer(image_token="<image>"))


def _gemma3():
    text = _TEXT | {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
    ids = {"image_token_index": 4, "boi_token_index": 5, "eoi_token_index": 6}
    config = hf.Gemma3Config(text_config=text, vision_config=_VISION, mm_tokens_per_image=4, **ids)
    tokenizer = _tokenizer(image_token="<image>", boi_token="<boi>", eoi_token="<eoi>")
    pictures = hf.Gemma3ImageProcessorPil(**_SQUARE)
    return config, hf.Gemma3Processor(pictures, tokenizer, image_seq_length=4, **_template("<boi>"))


def _blip2(**text):
    text = text or {**_SIZES, "model_type": "opt", "ffn_dim": 24, "hidden_size": 16}
    asker = {**_SIZES, "hidden_size": 12, "vocab_size": 9}
    parts = {"vision_config": _VISION, "qformer_config": asker, "text_config": text | _TOKENS}
    config = hf.Blip2Config(**parts, num_query_tokens=3, image_token_index=4)
    return config, hf.Blip2Processor(hf.BlipImageProcessorPil(**_SQUARE), _tokenizer(), 3)


FAMILIES = {
    "idefics3": _idefics3,
    "idefics3_tiles": lambda: _idefics3(tiles=2),
    "llava": _llava,
    "qwen2_vl": lambda: _qwen("Qwen2VL", {}, embed_dim=16, hidden_size=16),
    "qwen3_vl": lambda: _qwen(
        "Qwen3VL",
        {"mrope_interleaved": True},
        hidden_size=16,
        intermediate_size=24,
        out_hidden_size=16,
        num_position_embeddings=16,
        deepstack_visual_indexes=[0],
    ),
    "paligemma": _paligemma,
    "gemma3": _gemma3,
    "blip2": _blip2,
}
WIDE = 404  # no batch has as many rows, so a tensor's shape tells whether it is a last layer
OTHERS = {
    "wide_qwen2_5_vl": lambda: _qwen(
        "Qwen2_5_VL",
        {"mrope_section": [41, 30, 30]},
        _TEXT | {"hidden_size": WIDE, "head_dim": WIDE // 2},
        max_area=12_845_056,  # as the real one
        hidden_size=16,
        intermediate_size=24,
        out_hidden_size=WIDE,
        window_size=16,
        fullatt_block_indexes=[1],
    ),
}
REFUSED = {
    "final_logit_softcapping": lambda: _paligemma(model_type="gemma2", final_logit_softcapping=2.0),
    "t5": lambda: _blip2(model_type="t5", d_model=16, d_ff=24, d_kv=8, num_layers=1, num_heads=2),
}


@torch.no_grad()
def save_chat_model(name, folder, dtype=torch.float32):
    """With weights large enough for the output to depend on the input."""
    torch.manual_seed(0)
    config, *parts = (FAMILIES | OTHERS | REFUSED)[name]()
    model = hf.AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.normal_(std=0.4)
    model.generation_config = hf.GenerationConfig(
        bos_token_id=1, eos_token_id=[2, 3], pad_token_id=0
    )
    # A picture's own tokens are never part of an answer.
    model.get_output_embeddings().weight[4:8] *= 0.01
    if isinstance(parts[-1], str):  # a processor that would need torchvision, for videos
        parts[1].chat_template = parts.pop()
    for part in (model.to(dtype), *parts):
        part.save_pretrained(folder)
    return folder
