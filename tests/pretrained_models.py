"""Small random models of the real Hugging Face classes, saved as a hub would have them."""

import torch
import transformers as hf

WORDS = ["a", "the", "red", "blue", "green", "and", "square", "circle", "on", "dog", "bed", "small"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##s", "##ish", ".", "entails"]
START, END = 2, 3
_SIZES = {"intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
_VISION = {**_SIZES, "hidden_size": 12, "image_size": 16, "patch_size": 8}
_TOKENS = {"vocab_size": len(PIECES), "bos_token_id": START, "eos_token_id": END, "pad_token_id": 0}
_TEXT = {**_SIZES, **_TOKENS, "hidden_size": 16, "max_position_embeddings": 64}
_SQUARE = {"height": 16, "width": 16}


def _blip():
    text = _TEXT | {"sep_token_id": END, "encoder_hidden_size": 12}
    config = hf.BlipConfig(text_config=text, vision_config=_VISION)
    return hf.BlipForConditionalGeneration(config), hf.BlipImageProcessorPil(size=_SQUARE)


def _clip_pictures():
    return hf.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=_SQUARE)


def _git():
    config = hf.GitConfig(vision_config=_VISION, tie_word_embeddings=True, **_TEXT)
    return hf.GitForCausalLM(config), _clip_pictures()


def _encoder_decoder(decoder):
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        hf.ViTConfig(**_VISION), decoder, decoder_start_token_id=START, eos_token_id=END
    )
    config.pad_token_id = 0
    return hf.VisionEncoderDecoderModel(config), hf.ViTImageProcessorPil(size=_SQUARE)


CAPTIONERS = {
    "blip": _blip,
    "git": _git,
    "vit_gpt2": lambda: _encoder_decoder(hf.GPT2Config(n_embd=16, n_layer=2, n_head=2, **_TOKENS)),
    "vit_bert": lambda: _encoder_decoder(hf.BertConfig(**_TEXT)),
}
OTHERS = {
    "clip": lambda: (
        hf.CLIPModel(hf.CLIPConfig(text_config=_TEXT, vision_config=_VISION, projection_dim=8)),
        _clip_pictures(),
    ),
    "bert": lambda: (hf.BertModel(hf.BertConfig(**_TEXT)),),
    "nli": lambda: (
        hf.BertForSequenceClassification(
            hf.BertConfig(**_TEXT, id2label={0: "neutral", 1: "ENTAILMENT", 2: "contradiction"})
        ),
    ),
}


@torch.no_grad()
def save_random(name, folder):
    """With weights large enough for the output to depend on the input."""
    torch.manual_seed(0)
    model, *others = (CAPTIONERS | OTHERS)[name]()
    for weight in model.parameters():
        if weight.ndim > 1:
            weight.normal_(std=0.4)
    tokenizer = hf.BertTokenizer(vocab={piece: n for n, piece in enumerate(PIECES)})
    for part in (model, tokenizer, *others):
        part.save_pretrained(folder)
    return folder
