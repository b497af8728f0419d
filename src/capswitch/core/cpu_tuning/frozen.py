"""Make a pretrained model quicker on a CPU, given that its weights will never change."""

from typing import Any

import torch
from torch import Tensor, nn

from capswitch.core import cpu_tuning
from capswitch.core.cpu_tuning.layers import Linear
from capswitch.core.cpu_tuning.packing import PackedWeights
from capswitch.core.cpu_tuning.products import onednn_linear, product

# Classes of transformers that compute fc2(activation_fn(fc1(x))).
_PLAIN_MLPS = ("SiglipMLP", "Dinov2MLP", "CLIPMLP")
# Its GELU classes, each with its `approximate`.
_GELUS = {"GELUActivation": "none", "GELUTanh": "tanh"}
_MAX_DECODER_WEIGHTS = 5 * 10**8  # packing holds a second copy of them


def freeze(model: Any) -> None:
    """Give a model on a CPU quicker linear layers, with GELUs fused into them, in place."""
    if not cpu_tuning.applies_to(next(model.parameters())):
        return
    cache = PackedWeights(torch.bfloat16)
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = _FrozenLinear(layer, cache)  # type: ignore[method-assign,assignment]
    for layer in list(model.modules()):
        activation = getattr(layer, "activation_fn", None)
        gelu = _GELUS.get(type(activation).__name__)
        if gelu and type(layer).__name__ in _PLAIN_MLPS:
            layer.fc1.forward = _FrozenLinear(layer.fc1, cache, gelu)
            layer.activation_fn = nn.Identity()
        elif isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
            layer.register_forward_pre_hook(_store_positions_first)


def use_loop_layers(decoder: nn.Module) -> None:
    """Give a small language model the linear layers that suit a loop over words, in place."""
    if sum(weight.numel() for weight in decoder.parameters()) > _MAX_DECODER_WEIGHTS:
        return
    for layer in decoder.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear


def finish_last_position_only(layer: Any) -> None:
    """Make SigLIP's last text layer compute only the last position, as nothing reads the others."""
    if not cpu_tuning.ENABLED:
        return
    for part in (layer.self_attn.out_proj, layer.mlp):
        part.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])


def _store_positions_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Return an attention's inputs, with query, key and value laid out by position in memory.

    In any other layout, PyTorch copies the attention's weights once for each position.
    """
    rearranged = [tensor.transpose(0, 1).contiguous().transpose(0, 1) for tensor in inputs[:3]]
    return (*rearranged, *inputs[3:])


class _FrozenLinear:
    """A linear layer's `forward`, and then a GELU if `gelu` gives its `approximate`.

    In bfloat16 it uses a packed weight. Autocast would cast and rearrange it for every batch.
    """

    def __init__(self, layer: nn.Linear, cache: PackedWeights, gelu: str | None = None) -> None:
        self.weight = layer.weight
        self.bias: Tensor | None = layer.bias
        self.cache = cache
        self.gelu = gelu

    def __call__(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not torch.is_autocast_enabled("cpu"):
            result = product(inputs, self.weight.T, self.bias)
            return nn.functional.gelu(result, approximate=self.gelu) if self.gelu else result
        weight = self.cache.get(self.weight, rows=inputs.numel() // inputs.shape[-1])
        bias = None if self.bias is None else self.bias.bfloat16()
        return onednn_linear(inputs.bfloat16(), weight, bias, self.gelu)
