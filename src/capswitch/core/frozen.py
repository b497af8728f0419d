"""Make a pretrained model quicker on a CPU, given that its weights will never change."""

from typing import Any

import torch
from torch import Tensor, nn

from capswitch.core.products import onednn_linear, pack, product

# Classes of transformers: those that compute fc2(activation_fn(fc1(x))), and its GELUs.
_PLAIN_MLPS = ("SiglipMLP", "Dinov2MLP", "CLIPMLP")
_GELUS = {"GELUActivation": "none", "GELUTanh": "tanh"}


def freeze(model: Any) -> None:
    if not next(model.parameters()).is_cpu:
        return
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = _FrozenLinear(layer.weight, layer.bias)  # type: ignore[method-assign,assignment]
    for layer in list(model.modules()):
        gelu = _GELUS.get(type(getattr(layer, "activation_fn", None)).__name__)
        if gelu and type(layer).__name__ in _PLAIN_MLPS:
            layer.fc1.forward = _FrozenLinear(layer.fc1.weight, layer.fc1.bias, gelu)
            layer.activation_fn = nn.Identity()
        elif isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
            layer.register_forward_pre_hook(_positions_first)


def finish_last_position_only(layer: Any) -> None:
    """For SigLIP's last text layer, whose other positions nothing reads."""
    for part in (layer.self_attn.out_proj, layer.mlp):
        part.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])


def _positions_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """In any other layout, PyTorch copies the attention's weights once for each position."""
    return (
        tuple(each.transpose(0, 1).contiguous().transpose(0, 1) for each in inputs[:3]) + inputs[3:]
    )


class _FrozenLinear:
    """In bfloat16, autocast would cast and rearrange the weights again for every batch."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None = None) -> None:
        self.weight, self.bias, self.gelu = weight, bias, gelu
        self.packed: tuple[Tensor, Tensor | None] | None = None

    def __call__(self, values: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not torch.is_autocast_enabled("cpu"):
            result = product(values, self.weight.T, self.bias)
            return nn.functional.gelu(result, approximate=self.gelu) if self.gelu else result
        if self.packed is None:
            bias = None if self.bias is None else self.bias.bfloat16()
            self.packed = pack(self.weight.bfloat16(), values.numel() // values.shape[-1]), bias
        return onednn_linear(values.bfloat16(), *self.packed, self.gelu)
