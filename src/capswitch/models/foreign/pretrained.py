"""The language half of a Hugging Face captioner, as a body. Its encoder gives the regions."""

from types import SimpleNamespace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from capswitch.core.registry import architecture
from capswitch.data.batches import Forced, Regions
from capswitch.data.features.captioner_backbone import LAYOUTS
from capswitch.models.body import Body, Memory, State


class _Encoded(nn.Module):
    """Stands in for GIT's image encoder, which it insists on calling."""

    def forward(self, features: Tensor, **_: Any) -> SimpleNamespace:
        return SimpleNamespace(last_hidden_state=features[:, 0])


@architecture("pretrained", label="Pretrained", version=1)
class Pretrained(Body):
    def __init__(self, vocabulary_size: int, feature_size: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.kind, layout = config["model_type"], LAYOUTS[config["model_type"]]
        whole = getattr(transformers, layout.model_class)(
            transformers.AutoConfig.for_model(**config)
        )
        whole.set_submodule(layout.vision, _Encoded())
        self.language = whole.get_submodule(layout.language)
        self.projection = getattr(whole, "enc_to_dec_proj", nn.Identity())
        # Without its last layer, the model's "logits" are the hidden states that the layer reads.
        head = self.language.get_output_embeddings()
        self.hidden_size, self.has_bias = head.in_features, head.bias is not None
        name = next(name for name, module in self.language.named_modules() if module is head)
        self.language.set_submodule(name, nn.Identity())
        # BERT's kind keeps that layer's bias under a second name too, which nothing reads now.
        parent = self.language.get_submodule(name.rpartition(".")[0])
        if isinstance(getattr(parent, "bias", None), nn.Parameter):
            parent.bias.requires_grad_(False)
        # Cross-attention has no positions, so an image's captions can pass it as one long row.
        # Its keys and values are then kept once for an image, and not for each beam.
        self.images, self.rows, self.shares_images = 1, 1, False
        for name, module in self.language.named_modules():
            if name.endswith((".crossattention", ".encoder_attn")):
                module.register_forward_pre_hook(self._by_image, with_kwargs=True)
                module.register_forward_hook(self._by_caption)
                self.shares_images = True

    def _by_image(self, _: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        hidden = args[0] if args else kwargs.pop("hidden_states")
        return (hidden.reshape(self.images, -1, hidden.shape[-1]), *args[1:]), kwargs

    def _by_caption(self, _: nn.Module, __: Any, output: Any) -> Any:
        return output[0].reshape(self.rows, -1, output[0].shape[-1]), *output[1:]

    def _is_shared(self, place: int) -> bool:
        """Each layer has four tensors in the state, of which the last two are the image's."""
        return self.shares_images and place % 4 > 1

    def follow(self, state: State, parents: Tensor) -> State:
        own = iter(
            super().follow(tuple(t for n, t in enumerate(state) if not self._is_shared(n)), parents)
        )
        return tuple(tensor if self._is_shared(n) else next(own) for n, tensor in enumerate(state))

    def new_classifier(self, vocabulary_size: int) -> nn.Linear:
        return nn.Linear(self.hidden_size, vocabulary_size, bias=self.has_bias)

    def encode(self, regions: Regions) -> Memory:
        return (self.projection(regions.features),)

    def start(self, memory: Memory, width: int) -> State:
        return ()

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The state is the model's cache: keys and values for each layer, and each attention."""
        flat, cache = [tensor.flatten(0, 1) for tensor in state], None
        if flat:
            each = 2 if self.kind == "git" else 4
            layers = [tuple(flat[first : first + each]) for first in range(0, len(flat), each)]
            kind = transformers.DynamicCache if each == 2 else transformers.EncoderDecoderCache
            cache = kind(layers)
        output = self._read(memory[0], tokens[..., None], cache, use_cache=True)
        grown = (tensor for layer in output.cache for tensor in layer if tensor is not None)
        state = tuple(tensor.unflatten(0, (len(tokens), -1)) for tensor in grown)
        return output.logits[:, -1].unflatten(0, tokens.shape), state

    def force(self, regions: Regions, captions: Forced, passes: int) -> list[Tensor]:
        (images,), steps = self.encode(regions), captions.inputs.shape[-1]
        outputs = (
            self._read(images, captions.inputs, None, use_cache=False) for _ in range(passes)
        )
        return [each.logits[:, -steps:].flatten(0, 1)[captions.positions] for each in outputs]

    def _read(self, images: Tensor, tokens: Tensor, cache: Any, *, use_cache: bool) -> Any:
        """Tokens are [images, width, steps]."""
        rows, steps = tokens.flatten(0, 1), tokens.shape[-1]
        # Once there is a cache, the images are in it, and only their shape is looked at.
        self.images, self.rows = len(images), len(rows)
        if self.shares_images:
            seen = images
        elif cache is None:
            seen = images.repeat_interleave(tokens.shape[1], dim=0)
        else:
            seen = images[:1].expand(len(rows), -1, -1)
        inputs: dict[str, Any] = {"encoder_hidden_states": seen}
        if self.kind == "git":  # the image is a prefix, and has no positions
            first = 0 if cache is None else cache.get_seq_length() - images.shape[1]
            inputs = {
                "pixel_values": seen[:, None] if cache is None else None,
                "position_ids": torch.arange(first, first + steps, device=rows.device)[None],
                "attention_mask": rows.new_ones(len(rows), first + steps),
            }
        return self.language(input_ids=rows, cache=cache, use_cache=use_cache, **inputs)
