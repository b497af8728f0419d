"""From a Hugging Face captioner to ours, and back with another classifier."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import AutoTokenizer, PreTrainedConfig
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from capswitch.data.features.captioner_backbone import (
    LAYOUTS,
    captioner_hub,
    load_transformers_captioner,
)
from capswitch.data.features.store import FeatureStore
from capswitch.data.hub import Hub, save_model
from capswitch.data.hub_files import recorded_revision
from capswitch.data.subwords import Subwords
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.pretrained import Pretrained


def hub_of(place: str, store: FeatureStore) -> Hub:
    """Return the captioner at the revision that made the features."""
    return captioner_hub(place, recorded_revision(store.origin))


def from_hugging_face(hub: Hub, feature_size: int) -> Captioner:
    """Return the pretrained model's language half as our captioner.

    Its classifier is a copy, so that tuning it leaves tied embeddings as they were.
    """
    model = load_transformers_captioner(hub)
    language = _language_half(model)
    head = language.get_output_embeddings()
    tokenizer = hub.load(AutoTokenizer)
    start, end = _start_and_end_tokens(hub, model)
    vocabulary = Subwords(tokenizer, start, end, head.out_features)
    config = json.loads(model.config.to_json_string(use_diff=False), object_hook=_without_paths)
    captioner = Captioner(vocabulary, "pretrained", feature_size, {"config": config})
    body = captioner.body
    assert isinstance(body, Pretrained)
    weights = language.state_dict()
    body.language.load_state_dict({key: weights[key] for key in body.language.state_dict()})
    if hasattr(model, "enc_to_dec_proj"):
        body.projection.load_state_dict(model.enc_to_dec_proj.state_dict())
    captioner.output.load_state_dict(head.state_dict())
    return captioner.eval()


@torch.no_grad()
def save_hugging_face(hub: Hub, classifier: Classifier, folder: Path) -> None:
    """Save the pretrained model with this classifier as its head, for plain `transformers`."""
    model = load_transformers_captioner(hub)
    set_untied_head(model, _language_half(model).get_output_embeddings(), classifier)
    save_model(model, folder)
    hub.load(AutoTokenizer).save_pretrained(folder)
    hub.load(AutoImageProcessor, backend="pil").save_pretrained(folder)


def set_untied_head(model: Any, head: nn.Linear, classifier: Classifier) -> None:
    """Give the model's `head` the classifier's weights, and untie it from the word embeddings."""
    head.weight = nn.Parameter(classifier.weight.detach().to(head.weight))
    if head.bias is not None:
        head.bias.copy_(classifier.bias)  # BERT's kind keeps it under a second name too
        head.bias = nn.Parameter(head.bias.clone())
    for config in _nested_configs(model.config):
        config.tie_word_embeddings = False


def _language_half(model: Any) -> Any:
    return model.get_submodule(LAYOUTS[model.config.model_type].language)


def _nested_configs(config: Any) -> Iterator[Any]:
    """Yield the configuration, and every one within it."""
    yield config
    for part in vars(config).values():
        if isinstance(part, PreTrainedConfig):
            yield from _nested_configs(part)


def _without_paths(section: dict[str, Any]) -> dict[str, Any]:
    """Return a section of a configuration less the path that it was loaded from."""
    return {key: value for key, value in section.items() if key != "_name_or_path"}


def _start_and_end_tokens(hub: Hub, model: Any) -> tuple[int, int]:
    if model.config.model_type == "blip":
        return model.config.text_config.bos_token_id, model.config.text_config.sep_token_id
    configs = (model.generation_config, model.config, _language_half(model).config)

    def token_id(*keys: str) -> int:
        """Return the value of the first of these keys that any configuration has."""
        for key in keys:
            for config in configs:
                value = getattr(config, key, None)
                if value is not None:
                    return int(value[0] if isinstance(value, list) else value)
        raise hub.unusable(f"its configuration has no {keys[0]}")

    return token_id("decoder_start_token_id", "bos_token_id"), token_id("eos_token_id")
