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
from capswitch.core.registry import load_entry, registry_of_architecture
from capswitch.data.batches import Split
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.body import Body
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.import_caution import import_caution
from capswitch.models.stored import StoredModel


def _to_unit_length(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return nn.functional.normalize(inputs[0], dim=-1)


class Captioner(StoredModel):
    """A `body` of the named architecture, and the linear `output` layer that gives the logits."""

    kind = "captioner"
    no_stutter = False  # see `without_stutters`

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
        body_class = registry_of_architecture(architecture).load(architecture)
        self.body: Body = body_class(len(vocabulary), feature_size, **sizes)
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
        """Return a captioner to train, with any pretrained weights that its body starts from."""
        body_class = registry_of_architecture(architecture).load(architecture)
        origin = body_class.origin(vocabulary, sizes)
        model = cls(origin.vocabulary, architecture, feature_size, origin.sizes)
        model.load_state_dict(model.state_dict() | origin.weights)
        return model

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        """Return the folder's captioner, which may be a chat model, in evaluation mode."""
        settings = read_document(folder / "model.json", cls.kind)["settings"]
        if "prompt" in settings:
            # Imported late, as it imports transformers.
            chat_class = load_entry("capswitch.models.foreign.chat:ChatCaptioner")
            return cast(Self, chat_class.load_from(folder, settings, device))
        model = super().load(folder, device)
        if caution := import_caution(folder):
            say(f"Warning: {caution}")
            model.settings["unit_regions"] = None  # so that a study's export warns too
        return model

    def interpolated(self, weights: Mapping[str, Tensor], share: float) -> Self:
        """Return a copy whose weights lie `share` of the way from this model's to `weights`."""
        mixed = copy.deepcopy(self, memo={id(self.vocabulary): self.vocabulary})
        state = self.state_dict()
        for key, tensor in state.items():
            if tensor.is_floating_point():
                state[key] = tensor.lerp(weights[key].to(tensor), share)
        mixed.load_state_dict(state)
        return mixed

    def without_stutters(self, wanted: bool = True) -> Self:
        """Return this model, marked so that the decoders keep its captions from stuttering.

        No weight is copied. The papers' methods are never marked.
        """
        marked = copy.copy(self)
        marked.no_stutter = wanted
        return marked

    def with_prompt(self, prompt: str) -> Self:
        """Return this model with another prompt. Only a chat model has one."""
        raise CapswitchError("Only a chat model takes a prompt. Leave it out.")

    def images_at_once(
        self, limit: int, split: Split, width: int, max_steps: int, *, trains: bool = False
    ) -> int:
        """Return how many of the split's images to decode together, with `width` captions each.

        That is `limit`, unless the model is so large that it must be fewer. If it `trains`, it
        holds the logits of all steps at once.
        """
        return limit

    @property
    def is_chat(self) -> bool:
        return "prompt" in self.settings

    @property
    def classifier(self) -> Classifier:
        """The output layer's weight and bias, not copied. A missing bias is given as zeros."""
        weight, bias = self.output.weight, self.output.bias
        return Classifier(weight, weight.new_zeros(len(weight)) if bias is None else bias)
