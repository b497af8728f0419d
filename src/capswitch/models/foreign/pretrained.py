"""The language half of a Hugging Face captioner, as a body. Its encoder gives the regions."""

from types import SimpleNamespace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from capswitch.core.registry import architecture
from capswitch.data.batches import ForcedCaptions, Regions
from capswitch.data.features.captioner_backbone import LAYOUTS
from capswitch.models.body import Body, Memory, State


class _EncoderStandIn(nn.Module):
    """Stands in for GIT's image encoder, which it insists on calling."""

    def forward(self, features: Tensor, **_: Any) -> SimpleNamespace:
        return SimpleNamespace(last_hidden_state=features[:, 0])


@architecture("pretrained", label="Pretrained", version=1)
class Pretrained(Body):
    """Built from a transformers configuration. Its state is the model's key-value cache."""

    def __init__(self, vocabulary_size: int, feature_size: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.model_type = config["model_type"]
        layout = LAYOUTS[self.model_type]
        model_class = getattr(transformers, layout.model_class)
        model = model_class(transformers.AutoConfig.for_model(**config))
        model.set_submodule(layout.vision, _EncoderStandIn())
        self.language = model.get_submodule(layout.language)
        self.projection = getattr(model, "enc_to_dec_proj", nn.Identity())
        # Without its last layer, the model's "logits" are the hidden states that the layer reads.
        head = self.language.get_output_embeddings()
        self.hidden_size = head.in_features
        self.has_bias = head.bias is not None
        head_name = next(name for name, module in self.language.named_modules() if module is head)
        self.language.set_submodule(head_name, nn.Identity())
        # BERT's kind keeps that layer's bias under a second name too, which nothing reads now.
        parent = self.language.get_submodule(head_name.rpartition(".")[0])
        if isinstance(getattr(parent, "bias", None), nn.Parameter):
            parent.bias.requires_grad_(False)
        # Cross-attention has no positions, so an image's captions can pass it as one long row.
        # Its keys and values are then kept once for an image, and not for each beam.
        self.image_count = 1  # of the running batch, for the hooks
        self.caption_count = 1
        self.has_cross_attention = False
        for name, module in self.language.named_modules():
            if name.endswith((".crossattention", ".encoder_attn")):
                module.register_forward_pre_hook(self._join_captions, with_kwargs=True)
                module.register_forward_hook(self._split_captions)
                self.has_cross_attention = True

    def _join_captions(self, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        """Reshape cross-attention's input, [captions, steps, hidden], to one row for each image."""
        hidden = args[0] if args else kwargs.pop("hidden_states")
        joined = hidden.reshape(self.image_count, -1, hidden.shape[-1])
        return (joined, *args[1:]), kwargs

    def _split_captions(self, _: nn.Module, __: Any, output: Any) -> Any:
        """Reshape cross-attention's output back to one row for each caption."""
        hidden = output[0]
        return hidden.reshape(self.caption_count, -1, hidden.shape[-1]), *output[1:]

    def _is_per_image(self, index: int) -> bool:
        """Return whether `state[index]` is cross-attention's: the last two of a layer's four."""
        return self.has_cross_attention and index % 4 > 1

    def reorder_state(self, state: State, parents: Tensor) -> State:
        """Reorder self-attention's cache by the parents. All beams share cross-attention's."""
        per_beam = [index for index in range(len(state)) if not self._is_per_image(index)]
        reordered = super().reorder_state(tuple(state[index] for index in per_beam), parents)
        new_state = list(state)
        for index, tensor in zip(per_beam, reordered, strict=True):
            new_state[index] = tensor
        return tuple(new_state)

    def new_classifier(self, vocabulary_size: int) -> nn.Linear:
        return nn.Linear(self.hidden_size, vocabulary_size, bias=self.has_bias)

    def encode(self, regions: Regions) -> Memory:
        return (self.projection(regions.features),)

    def start(self, memory: Memory, width: int) -> State:
        return ()

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        output = self._run(memory[0], tokens[..., None], self._as_cache(state), use_cache=True)
        cached = (tensor for layer in output.cache for tensor in layer if tensor is not None)
        state = tuple(tensor.unflatten(0, (len(tokens), -1)) for tensor in cached)
        return output.logits[:, -1].unflatten(0, tokens.shape), state

    def _as_cache(self, state: State) -> Any:
        """Return the state as a cache of transformers', or None before the first step."""
        if not state:
            return None
        # A layer has keys and values for self-attention and, except in GIT, for cross-attention.
        is_git = self.model_type == "git"
        per_layer = 2 if is_git else 4
        flat = tuple(tensor.flatten(0, 1) for tensor in state)
        layers = [flat[first : first + per_layer] for first in range(0, len(flat), per_layer)]
        cache_class = transformers.DynamicCache if is_git else transformers.EncoderDecoderCache
        return cache_class(layers)

    def teacher_force(
        self, regions: Regions, captions: ForcedCaptions, passes: int
    ) -> list[Tensor]:
        (features,) = self.encode(regions)
        steps = captions.inputs.shape[-1]
        hidden_states = []
        for _ in range(passes):
            output = self._run(features, captions.inputs, None, use_cache=False)
            hidden = output.logits[:, -steps:]  # GIT's begin with the image's
            hidden_states.append(hidden.flatten(0, 1)[captions.positions])
        return hidden_states

    def _run(self, features: Tensor, tokens: Tensor, cache: Any, *, use_cache: bool) -> Any:
        """Return the language model's output, with one row for each caption.

        `features` is [images, regions, values], and `tokens` [images, width, steps].
        """
        images, regions, _ = features.shape
        _, width, steps = tokens.shape
        input_ids = tokens.flatten(0, 1)
        self.image_count = images
        self.caption_count = len(input_ids)
        if self.has_cross_attention:
            encoder_states = features
        elif cache is None:
            encoder_states = features.repeat_interleave(width, dim=0)
        else:  # the images are in the cache, and only their shape is looked at
            encoder_states = features[:1].expand(len(input_ids), -1, -1)
        inputs: dict[str, Any] = {"encoder_hidden_states": encoder_states}
        if self.model_type == "git":  # the image is a prefix, and has no positions
            first = 0 if cache is None else cache.get_seq_length() - regions
            inputs = {
                "pixel_values": encoder_states[:, None] if cache is None else None,
                "position_ids": torch.arange(first, first + steps, device=input_ids.device)[None],
                "attention_mask": input_ids.new_ones(len(input_ids), first + steps),
            }
        return self.language(input_ids=input_ids, cache=cache, use_cache=use_cache, **inputs)
