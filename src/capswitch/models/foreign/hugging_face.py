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
    """Its classifier is a copy, so that tuning it leaves tied embeddings as they were."""
    whole = load_transformers_captioner(hub)
    language = _language(whole)
    head = language.get_output_embeddings()
    vocabulary = Subwords(hub.load(AutoTokenizer), *_start_and_end(hub, whole), head.out_features)
    config = json.loads(whole.config.to_json_string(use_diff=False), object_hook=_without_paths)
    model = Captioner(vocabulary, "pretrained", feature_size, {"config": config})
    assert isinstance(model.body, Pretrained)
    weights = language.state_dict()
    own = model.body.language
    own.load_state_dict({key: weights[key] for key in own.state_dict()})
    if hasattr(whole, "enc_to_dec_proj"):
        model.body.projection.load_state_dict(whole.enc_to_dec_proj.state_dict())
    model.output.load_state_dict(head.state_dict())
    return model.eval()


@torch.no_grad()
def save_hugging_face(hub: Hub, classifier: Classifier, folder: Path) -> None:
    """The whole model, untied and with this classifier, for plain `transformers` to load."""
    whole = load_transformers_captioner(hub)
    untie(whole, _language(whole).get_output_embeddings(), classifier)
    save_model(whole, folder)
    hub.load(AutoTokenizer).save_pretrained(folder)
    hub.load(AutoImageProcessor, backend="pil").save_pretrained(folder)


def untie(whole: Any, head: nn.Linear, classifier: Classifier) -> None:
    head.weight = nn.Parameter(classifier.weight.to(head.weight, copy=True))
    if head.bias is not None:
        head.bias.copy_(classifier.bias)  # BERT's kind keeps it under a second name too
        head.bias = nn.Parameter(head.bias.clone())
    for config in _configs(whole.config):
        config.tie_word_embeddings = False


def _language(whole: Any) -> Any:
    return whole.get_submodule(LAYOUTS[whole.config.model_type].language)


def _configs(config: Any) -> Iterator[Any]:
    yield config
    for part in vars(config).values():
        if isinstance(part, PreTrainedConfig):
            yield from _configs(part)


def _without_paths(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "_name_or_path"}


def _start_and_end(hub: Hub, whole: Any) -> tuple[int, int]:
    if whole.config.model_type == "blip":
        return whole.config.text_config.bos_token_id, whole.config.text_config.sep_token_id
    sources = (whole.generation_config, whole.config, _language(whole).config)

    def first(*keys: str) -> int:
        values = (getattr(source, key, None) for key in keys for source in sources)
        found = next((value for value in values if value is not None), None)
        if found is None:
            raise hub.unusable(f"its configuration has no {keys[0]}")
        return int(found[0] if isinstance(found, list) else found)

    return first("decoder_start_token_id", "bos_token_id"), first("eos_token_id")
