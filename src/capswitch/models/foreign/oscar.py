"""Weights for `vinvl`: any Hugging Face BERT's to start from, or a released Oscar captioner's."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, BertConfig, BertForMaskedLM, BertTokenizer

from capswitch.core.errors import CapswitchError, some
from capswitch.data.hub import Hub
from capswitch.data.subwords import Subwords
from capswitch.models.body import Origin
from capswitch.models.captioner import Captioner
from capswitch.models.foreign.pickles import read_torch, read_weights
from capswitch.models.foreign.run_files import OSCAR_WEIGHTS

# 20 slots with the start, and finished captions ranked by their mean log-probability.
DECODE = {"max_steps": 19, "length_penalty": "average"}
_UNUSED = r"bert\.pooler\.|.*position_ids$|cls\.predictions\.decoder\.bias"
# Applied in order, each to the result of those before.
_RENAMES = [
    (r"^cls\.predictions\.(decoder\.)?(weight|bias)$", r"output.\2"),
    (r"^cls\.predictions\.transform\.dense", "body.transform"),
    (r"^cls\.predictions\.transform\.LayerNorm", "body.transform_norm"),
    (r"^bert\.embeddings\.word_embeddings", "body.words"),
    (r"^bert\.embeddings\.position_embeddings", "body.places"),
    (r"^bert\.embeddings\.token_type_embeddings", "body.segments"),
    (r"^bert\.embeddings\.LayerNorm", "body.text_norm"),
    (r"^bert\.img_embedding", "body.regions"),
    (r"^bert\.LayerNorm", "body.region_norm"),
    (r"^bert\.encoder\.layer", "body.layers"),
    (r"attention\.self\.", ""),
    (r"attention\.output\.dense", "output"),
    (r"attention\.output\.LayerNorm", "own_norm"),
    (r"intermediate\.dense", "widen"),
    (r"output\.dense", "narrow"),
    (r"output\.LayerNorm", "feed_norm"),
]


def from_bert(sizes: Mapping[str, Any]) -> Origin:
    """Return what a new `vinvl` starts from: the BERT that `sizes["bert"]` names.

    The BERT's sizes replace those given. The classifier starts as a copy of its last layer.
    """
    hub = Hub(sizes["bert"], "architectures.vinvl.bert", "a BERT")
    model_type = hub.load(AutoConfig).model_type
    if model_type != "bert":
        raise hub.unusable(f"it is a '{model_type}'")
    bert, report = hub.load(BertForMaskedLM, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(key for key in report["missing_keys"] if key.startswith("bert.")):
        raise hub.unusable(f"it has no weights for {some(missing)}")
    vocabulary = _vocabulary(hub, bert.config)
    bert_sizes = {**sizes, **_sizes(hub, bert.config), "bert": ""}
    return Origin(vocabulary, bert_sizes, _renamed(bert.state_dict(), vocabulary))


def from_oscar(folder: Path) -> Captioner:
    """Return the captioner in the folder of an Oscar or VinVL checkpoint."""
    hub = Hub(str(folder), "The checkpoint", "an Oscar captioner, with config.json and vocab.txt")
    weights = read_weights(folder / OSCAR_WEIGHTS)
    arguments = _training_arguments(folder / "training_args.bin")
    if "bert.img_embedding.weight" not in weights or "cls.predictions.bias" not in weights:
        raise CapswitchError(
            f"{folder / OSCAR_WEIGHTS} is no Oscar or VinVL captioner. For a Hugging Face model, "
            "set a study's base to its folder."
        )
    if not (folder / "vocab.txt").is_file():
        raise hub.unusable("it has no vocab.txt")
    config = hub.load(BertConfig)
    vocabulary = _vocabulary(hub, config, do_lower_case=arguments["do_lower_case"])
    has_norm = getattr(config, "use_img_layernorm", False)
    caption_slots = arguments["max_seq_a_length"]
    has_tags = arguments["add_od_labels"]
    sizes = _sizes(hub, config) | {
        "dropout": config.hidden_dropout_prob,
        "caption_slots": caption_slots,
        "tag_slots": arguments["max_seq_length"] - caption_slots if has_tags else 0,
        "region_slots": arguments["max_img_seq_length"],
        "append_boxes": False,  # its features end with them
        "region_norm_eps": config.img_layer_norm_eps if has_norm else 0.0,
    }
    if sizes["layers"] > len(weights):
        raise ValueError("it has too few tensors for so many layers")
    feature_size = weights["bert.img_embedding.weight"].shape[1]
    with torch.device("meta"):  # sizes that the weights do not bear out must cost no memory
        model = Captioner(vocabulary, "vinvl", feature_size, sizes)
    model.load_state_dict(_renamed(weights, vocabulary), assign=True)
    return model.eval()


def _training_arguments(path: Path) -> dict[str, Any]:
    """Return the run's arguments. Their lengths decide where the tags lie, so none is guessed."""
    if not path.is_file():
        raise CapswitchError(f"{path} is missing. Give the checkpoint's whole folder.")
    with torch.serialization.safe_globals([Namespace]):
        return dict(vars(read_torch(path)))


def _vocabulary(hub: Hub, config: Any, **options: Any) -> Subwords:
    tokenizer = hub.load(BertTokenizer, **options)
    return Subwords(tokenizer, tokenizer.cls_token_id, tokenizer.sep_token_id, config.vocab_size)


def _sizes(hub: Hub, config: Any) -> dict[str, Any]:
    """Return a BERT's configuration as `vinvl`'s keys, or raise if it is no standard BERT."""
    position_type = getattr(config, "position_embedding_type", "absolute")
    if (config.hidden_act, position_type, config.type_vocab_size) != ("gelu", "absolute", 2):
        raise hub.unusable("it lacks BERT's GELU, absolute positions or two segments")
    return {
        "hidden_size": config.hidden_size,
        "feedforward_size": config.intermediate_size,
        "layers": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        "positions": config.max_position_embeddings,
        "norm_eps": config.layer_norm_eps,
    }


def _renamed(weights: Mapping[str, Tensor], vocabulary: Subwords) -> dict[str, Tensor]:
    """Return BERT's weights under `vinvl`'s keys.

    They are copies, which unties the classifier: the switch must not change the word embeddings.
    """
    renamed = {}
    for key, tensor in weights.items():
        if not re.match(_UNUSED, key):
            for pattern, replacement in _RENAMES:
                key = re.sub(pattern, replacement, key)
            renamed[key] = tensor.float().clone()
    embeddings = renamed["body.words.weight"]
    renamed.setdefault("output.weight", embeddings.clone())
    renamed["body.mask"] = embeddings[vocabulary.tokenizer.mask_token_id].clone()
    return renamed
