"""A pre-norm encoder-decoder Transformer over regions, decoding with a key-value cache."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from capswitch.core.cpu_tuning.layers import Linear, linear
from capswitch.core.cpu_tuning.packing import computed_once
from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import ForcedCaptions, Regions
from capswitch.models.architectures.attention import Norm, additive_mask, attend, split_heads
from capswitch.models.architectures.cache import Cache
from capswitch.models.body import Body, Memory, State


class Attention(nn.Module):
    """Multi-head attention, whose keys and values are computed apart so that they can be kept."""

    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query = Linear(size, size)
        self.key = Linear(size, size)
        self.value = Linear(size, size)
        self.output = Linear(size, size)

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return both for [rows, length, size], each as [rows, heads, length, size / heads]."""
        return split_heads(self.key(x), self.heads), split_heads(self.value(x), self.heads)

    def forward(
        self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool = False
    ) -> Tensor:
        return self._attend(split_heads(self.query(x), self.heads), keys, values, mask, causal)

    def step(self, x: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Return self-attention for one new token of each caption, [images, width, size].

        Their keys and values are written into the last slots of `keys` and `values`.
        """
        projected = linear(x, *computed_once(self._joined_projections))
        queries, new_keys, new_values = split_heads(projected, 3 * self.heads).chunk(3, 1)
        width = x.shape[1]
        keys[:, :, -width:] = new_keys
        values[:, :, -width:] = new_values
        return self._attend(queries, keys, values, mask)

    def _joined_projections(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias that give queries, keys and values in one product."""
        layers = (self.query, self.key, self.value)
        weight = torch.cat([layer.weight for layer in layers])
        return weight, torch.cat([layer.bias for layer in layers])

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None,
        causal: bool = False,
    ) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        output: Tensor = self.output(attend(queries, keys, values, mask, dropout, causal))
        return output


class Layer(nn.Module):
    """What encoder and decoder layers share: self-attention, and a feed-forward block."""

    def __init__(self, size: int, inner_size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        # `own` is the self-attention. These names are keys of stored weights.
        self.own_norm = Norm(size)
        self.own = Attention(size, heads, dropout)
        self.feed_norm = Norm(size)
        self.widen = Linear(size, inner_size)
        self.narrow = Linear(inner_size, size)

    def add_residual(self, x: Tensor, update: Tensor) -> Tensor:
        return x + self._dropped(update)

    def feed_forward(self, x: Tensor) -> Tensor:
        inner = self._dropped(self.widen(self.feed_norm(x)).relu_())
        return self.add_residual(x, self.narrow(inner))

    def _dropped(self, x: Tensor) -> Tensor:
        """Apply dropout in training. Otherwise even the call would slow a decoding step."""
        dropped: Tensor = self.dropout(x) if self.training else x
        return dropped


class EncoderLayer(Layer):
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        normed = self.own_norm(x)
        keys, values = self.own.keys_and_values(normed)
        x = self.add_residual(x, self.own(normed, keys, values, mask))
        return self.feed_forward(x)


class DecoderLayer(Layer):
    def __init__(self, size: int, inner_size: int, heads: int, dropout: float) -> None:
        super().__init__(size, inner_size, heads, dropout)
        self.cross_norm = Norm(size)
        self.cross = Attention(size, heads, dropout)

    def forward(self, x: Tensor, image: Memory, past: State) -> Tensor:
        """Return the layer's output, in the shape of `x`.

        `image` and `past` are each keys, values and a mask. With an empty `past`, `x` is whole
        captions, [images * width, length, size]. Otherwise it is one token of each caption,
        [images, width, size], whose keys and values are written into the last slots of `past`.
        """
        normed = self.own_norm(x)
        if past:
            attended = self.own.step(normed, *past)
        else:
            keys, values = self.own.keys_and_values(normed)
            attended = self.own(normed, keys, values, None, causal=True)
        x = self.add_residual(x, attended)

        # An image's captions attend together, so its keys and values are never repeated.
        image_keys, image_values, image_mask = image
        by_image = self.cross_norm(x).view(len(image_keys), -1, x.shape[-1])
        attended = self.cross(by_image, image_keys, image_values, image_mask)
        x = self.add_residual(x, attended.view_as(x))
        return self.feed_forward(x)


@architecture("transformer", label="Transformer", version=1)
class Transformer(Body):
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
        super().__init__()
        self.hidden_size = hidden_size
        sizes = (hidden_size, feedforward_size, heads, dropout)
        self.words = nn.Embedding(vocabulary_size, hidden_size)
        self.encoder = nn.ModuleList(EncoderLayer(*sizes) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(*sizes) for _ in range(decoder_layers))
        self.encoder_norm = Norm(hidden_size)
        self.decoder_norm = Norm(hidden_size)
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.xavier_uniform_(weight)
        self.regions = Linear(feature_size, hidden_size)  # keeps PyTorch's initialisation
        self.dropout = nn.Dropout(dropout)
        self.region_dropout = nn.Dropout(region_dropout)

    def new_classifier(self, vocabulary_size: int) -> nn.Linear:
        classifier = super().new_classifier(vocabulary_size)
        nn.init.xavier_uniform_(classifier.weight)
        return classifier

    def encode(self, regions: Regions) -> Memory:
        """Return each decoder layer's keys and values for the regions, and then their mask."""
        return self._run_encoder(self._embed_regions(regions), regions)

    def start(self, memory: Memory, width: int) -> State:
        return Cache.empty(memory[:-1], width).to_state()

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        cache = Cache.from_state(state)
        position = computed_once(
            _position_encodings, cache.steps, 1, self.hidden_size, tokens.device
        )
        cache = cache.extended()
        return self._run_decoder(memory, tokens, position, cache), cache.to_state()

    def reorder_state(self, state: State, parents: Tensor) -> State:
        return Cache.from_state(state).reordered(parents).to_state()

    def teacher_force(
        self, regions: Regions, captions: ForcedCaptions, passes: int
    ) -> list[Tensor]:
        """Teacher-force all positions at once. The passes share only the embedded regions."""
        embedded = self._embed_regions(regions)
        tokens = captions.inputs.flatten(0, 1)
        positions = _position_encodings(0, tokens.shape[1], self.hidden_size, tokens.device)
        outputs = []
        for _ in range(passes):
            memory = self._run_encoder(embedded, regions)
            hidden = self._run_decoder(memory, tokens, positions)
            outputs.append(hidden.flatten(0, 1).index_select(0, captions.positions))
        return outputs

    def encoder_masks(self, regions: Regions) -> Iterator[Tensor]:
        """Yield each encoder layer's attention mask."""
        for _ in self.encoder:
            yield regions.mask[:, None, None]

    def _embed_regions(self, regions: Regions) -> Tensor:
        embedded: Tensor = self.region_dropout(self.regions(regions.features).relu())
        return embedded

    def _run_encoder(self, x: Tensor, regions: Regions) -> Memory:
        """Return what `encode` does, from the embedded regions."""
        for layer, mask in zip(self.encoder, self.encoder_masks(regions), strict=True):
            x = layer(x, mask)
        x = self.encoder_norm(x)
        keys_and_values: Memory = ()
        for layer in self.decoder:
            assert isinstance(layer, DecoderLayer)
            keys_and_values += layer.cross.keys_and_values(x)
        return *keys_and_values, additive_mask(regions.mask[:, None, None])

    def _run_decoder(
        self, memory: Memory, tokens: Tensor, positions: Tensor, cache: Cache | None = None
    ) -> Tensor:
        """Return the tokens' hidden states. `positions` are their position encodings."""
        x = self.dropout(self.words(tokens) * math.sqrt(self.hidden_size) + positions)
        cached = cache.keys_and_values() if cache else ()
        for index, layer in enumerate(self.decoder):
            pair = slice(2 * index, 2 * index + 2)  # this layer's keys and values
            image = (*memory[pair], memory[-1])
            past = (*cached[pair], cache.mask[:, None]) if cache else ()
            x = layer(x, image, past)
        hidden: Tensor = self.decoder_norm(x)
        return hidden


def _position_encodings(first: int, count: int, size: int, device: torch.device) -> Tensor:
    """Return the sinusoidal encodings of `count` positions from `first` on, [count, size]."""
    frequencies = (torch.arange(0, size, 2, device=device) * (-math.log(10_000) / size)).exp()
    angles = torch.arange(first, first + count, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :size]
