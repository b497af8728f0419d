"""A linear layer that is quicker to decode with on a CPU."""

import torch
from torch import Tensor, nn

_FEWEST_WEIGHTS = 256 * 256  # below that, the call costs more than it saves
_MOST_ROWS = 256  # oneDNN holds on to memory for each shape that it meets
_AVX512 = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_supported()


class Linear(nn.Linear):
    """Without gradients it asks oneDNN, which uses AVX-512 on AMD's CPUs too, unlike MKL."""

    def forward(self, values: Tensor) -> Tensor:
        if (
            _AVX512
            and values.is_cpu
            and torch.backends.mkldnn.enabled
            and not torch.is_grad_enabled()
            and not torch.is_autocast_enabled("cpu")
            and values.dtype == self.weight.dtype == torch.float32
            and self.weight.numel() >= _FEWEST_WEIGHTS
            and 0 < values.numel() <= _MOST_ROWS * self.in_features
        ):
            quick: Tensor = torch.ops.mkldnn._linear_pointwise(
                values, self.weight, self.bias, "none", [], ""
            )
            return quick
        return super().forward(values)
