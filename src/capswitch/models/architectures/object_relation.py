"""The object relation Transformer (Herdade et al. 2019): regions attend by their geometry too."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Regions
from capswitch.models.architectures.transformer import Transformer

_FREQUENCIES = 8
_MIN_LENGTH = 1e-3  # of a side or a gap, so that it has a logarithm


@architecture("object_relation", label="Object relation", version=1)
class ObjectRelation(Transformer):
    needs_boxes = True

    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        hidden_size: Count = 512,
        feedforward_size: Count = 2048,
        encoder_layers: Count = 6,
        decoder_layers: Count = 6,
        heads: Count = 8,
        dropout: Fraction = 0.1,
        region_dropout: Fraction = 0.5,
    ) -> None:
        super().__init__(
            vocabulary_size,
            feature_size,
            hidden_size=hidden_size,
            feedforward_size=feedforward_size,
            encoder_layers=encoder_layers,
            decoder_layers=decoder_layers,
            heads=heads,
            dropout=dropout,
            region_dropout=region_dropout,
        )
        self.geometry = nn.ModuleList(nn.Linear(8 * _FREQUENCIES, heads) for _ in self.encoder)

    def encoder_masks(self, regions: Regions) -> Iterator[Tensor]:
        """Yield each encoder layer's attention bias, [images, heads, regions, regions]."""
        assert regions.boxes is not None
        embedded = relations(regions.boxes)
        for to_heads in self.geometry:
            bias = to_heads(embedded).float().clamp(min=1e-6).log().permute(0, 3, 1, 2)
            yield bias.masked_fill(~regions.mask[:, None, None], -torch.inf)


def relations(boxes: Tensor) -> Tensor:
    """Return sinusoidal embeddings of each box's offset and size, relative to each other box.

    [images, regions, 4] -> [images, regions, regions, 64].
    """
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=_MIN_LENGTH)
    gaps = (centres[:, :, None] - centres[:, None]).abs()
    relative_gaps = (gaps / sides[:, :, None]).clamp(min=_MIN_LENGTH)
    relative_sides = sides[:, :, None] / sides[:, None]
    logs = torch.cat([relative_gaps, relative_sides], -1).log()
    frequencies = 100 / 1000 ** (torch.arange(_FREQUENCIES, device=boxes.device) / _FREQUENCIES)
    angles = (logs[..., None] * frequencies).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)
