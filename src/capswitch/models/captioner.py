"""A captioner is a body and a classifier, and carries its own vocabulary."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from capswitch.core.errors import CapswitchError
from capswitch.core.files import read_document
from capswitch.core.progress import say
from capswitch.core.registry import bodies_of, load_entry
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.body import Body
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.import_caution import import_caution
from capswitch.models.stored import StoredModel


def _to_unit_length(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return nn.functional.normalize(inputs[0], dim=-1)


class Captioner(StoredModel):
    kind = "captioner"

    def __init__(
        self,
        vocabulary: Vocabulary,
        architecture: str,
        feature_size: int,
        sizes: dict[str, Any],
        unit_regions: bool | None = None,
    ) -> None:
        """With `unit_regions`, as an imported model may have, each region is scaled to length 1."""
        super().__init__(
            vocabulary, architecture=architecture, feature_size=feature_size, sizes=sizes
        )
        build = bodies_of(architecture).load(architecture)
        self.body: Body = build(len(vocabulary), feature_size, **sizes)
        self.body.vocabulary = vocabulary
        self.output = self.body.new_classifier(len(vocabulary))
        if unit_regions is not None:
            self.settings["unit_regions"] = unit_regions
        if unit_regions:
            self.body.get_submodule("regions").register_forward_pre_hook(_to_unit_length)

    @classmethod
    def new(
        cls, vocabulary: Vocabulary, architecture: str, feature_size: int, sizes: dict[str, Any]
    ) -> Self:
        origin = bodies_of(architecture).load(architecture).origin(vocabulary, sizes)
        model = cls(origin.vocabulary, architecture, feature_size, origin.sizes)
        model.load_state_dict(model.state_dict() | origin.weights)
        return model

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        settings = read_document(folder / "model.json", cls.kind)["settings"]
        if "prompt" in settings:
            chat = load_entry("capswitch.models.foreign.chat:ChatCaptioner")  # brings transformers
            return cast(Self, chat.beside(folder, settings, device))
        model = super().load(folder, device)
        if caution := import_caution(folder):
            say(f"Warning: {caution}")
            model.settings["unit_regions"] = None  # so that a study's export gives it too
        return model

    def towards(self, weights: Mapping[str, Tensor], share: float) -> Self:
        """Return a copy whose weights lie that share of the way from ours to those."""
        shared = (self.vocabulary, getattr(self, "chat", None))  # large, and never trained
        mixed = copy.deepcopy(self, {id(each): each for each in shared})
        state = self.state_dict()
        for key, tensor in state.items():
            if tensor.is_floating_point():
                state[key] = tensor.lerp(weights[key].to(tensor), share)
        mixed.load_state_dict(state)
        return mixed

    def asked(self, prompt: str) -> Self:
        raise CapswitchError("Only a chat model takes a prompt. Leave it out.")

    @property
    def is_chat(self) -> bool:
        return "prompt" in self.settings

    @property
    def classifier(self) -> Classifier:
        weight, bias = self.output.weight, self.output.bias
        return Classifier(weight, weight.new_zeros(len(weight)) if bias is None else bias)
