"""Weights in the layout of self-critical.pytorch, whose checkpoints Honda et al. start from."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.captioner import Captioner
from capswitch.models.foreign.run_files import toolkit_architecture

# Options that change a model's input or layers in ways that we lack, with their usual values.
_SUPPORTED_OPTIONS = {
    "use_box": 0,
    "use_bn": 0,
    "logit_layers": 1,
    "bos_idx": 0,
    "eos_idx": 0,
    "pad_idx": 0,
}
_POSITION_TABLE = "model.tgt_embed.1.pe"  # fixed, so we compute it
# Applied in order, each to the result of those before.
_RENAMES = [
    (r"^(logit|model\.generator\.proj)\.", "output."),
    (r"^(embed\.0|model\.tgt_embed\.0\.lut)\.", "body.words."),
    (r"^att_embed\.0", "body.regions"),
    (r"^fc_embed\.0", "body.whole_image"),
    (r"^ctx2att", "body.key"),
    (r"^core\.attention\.h2att", "body.query"),
    (r"^core\.attention\.alpha_net", "body.score"),
    (r"^core\.i2h", "body.from_word"),
    (r"^core\.h2h", "body.from_hidden"),
    (r"^core\.a2c", "body.from_image"),
    (r"^core\.att_lstm", "body.looker"),
    (r"^core\.lang_lstm", "body.speaker"),
    (r"^model\.(\w+)\.norm", r"body.\1_norm"),
    (r"^model\.(\w+)\.layers", r"body.\1"),
    (r"(decoder\.\d+)\.sublayer\.1\.norm", r"\1.cross_norm"),
    (r"sublayer\.0\.norm", "own_norm"),
    (r"sublayer\.\d\.norm", "feed_norm"),
    (r"self_attn", "own"),
    (r"src_attn", "cross"),
    (r"linears\.0", "query"),
    (r"linears\.1", "key"),
    (r"linears\.2", "value"),
    (r"linears\.3", "output"),
    (r"feed_forward\.w_1", "widen"),
    (r"feed_forward\.w_2", "narrow"),
    (r"a_2$", "weight"),
    (r"b_2$", "bias"),
]


def from_toolkit(
    weights: Mapping[str, Tensor], options: Mapping[str, Any], words: Mapping[str, str]
) -> Captioner:
    """Build a captioner from a run's state dict, its `opt` fields and its `ix_to_word`."""
    architecture = toolkit_architecture(options)
    _check_options(options)
    vocabulary = _vocabulary(words)
    sizes = _transformer_sizes(options) if architecture == "transformer" else _lstm_sizes(options)
    if sizes.get("encoder_layers", 0) + sizes.get("decoder_layers", 0) > len(weights):
        raise ValueError("it has too few tensors for so many layers")
    unit_regions = bool(options.get("norm_att_feat"))
    with torch.device("meta"):  # sizes that the weights do not bear out must cost no memory
        model = Captioner(vocabulary, architecture, options["att_feat_size"], sizes, unit_regions)
    renamed = {
        _rename(key): tensor.float().clone()
        for key, tensor in weights.items()
        if key != _POSITION_TABLE
    }
    model.load_state_dict(renamed, assign=True)
    return model.eval()


def _check_options(options: Mapping[str, Any]) -> None:
    """Raise if the run has an option that our architectures cannot follow."""
    unsupported = [
        f"{key}={options[key]}"
        for key, supported in _SUPPORTED_OPTIONS.items()
        if options.get(key) not in (None, supported)
    ]
    if unsupported:
        raise CapswitchError(
            f"The run has {' and '.join(unsupported)}, which capswitch cannot follow: its captions "
            "would be wrong. Give a run that was trained without."
        )


def _vocabulary(ix_to_word: Mapping[str, str]) -> Vocabulary:
    by_id = {int(token): str(word) for token, word in dict(ix_to_word).items()}
    words = [by_id[token] for token in range(1, len(by_id) + 1)]
    if any(word.endswith("@@") for word in words):
        raise CapswitchError("The run's vocabulary is of BPE pieces. Give one of whole words.")
    return Vocabulary(words)


def _rename(key: str) -> str:
    """Return our state dict's key for one of the toolkit's."""
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _lstm_sizes(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "embedding_size": options["input_encoding_size"],
        "hidden_size": options["rnn_size"],
        "attention_size": options["att_hid_size"],
        "dropout": options["drop_prob_lm"],
    }


def _transformer_sizes(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the transformer's arguments from the toolkit's options, under new or old names."""
    return {
        "hidden_size": options.get("d_model", options["input_encoding_size"]),
        "feedforward_size": options.get("d_ff", options["rnn_size"]),
        "encoder_layers": options.get("N_enc", options["num_layers"]),
        "decoder_layers": options.get("N_dec", options["num_layers"]),
        "heads": options.get("num_att_heads", 8),
        "dropout": options.get("dropout", 0.1),
        "region_dropout": options["drop_prob_lm"],
    }
