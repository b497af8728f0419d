"""A pre-norm encoder-decoder Transformer over regions, decoding with a key-value cache."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Forced, Regions
from capswitch.models.architectures.attention import Norm, attend, by_head
from capswitch.models.architectures.cache import Cache
from capswitch.models.body import Body, Memory, State
from capswitch.models.stepwise import Linear


class Attention(nn.Module):
    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query, self.key, self.value, self.output = (Linear(size, size) for _ in range(4))

    def remember(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, length, size] -> keys and values, each [rows, heads, length, size / heads]."""
        return by_head(self.key(values), self.heads), by_head(self.value(values), self.heads)

    def forward(
        self, asking: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool
    ) -> Tensor:
        queries, dropout = by_head(self.query(asking), self.heads), self.dropout * self.training
        output: Tensor = self.output(attend(queries, keys, values, mask, dropout, causal))
        return output


class Layer(nn.Module):
    def __init__(self, size: int, inner_size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.own_norm, self.own = Norm(size), Attention(size, heads, dropout)
        self.feed_norm = Norm(size)
        self.widen, self.narrow = Linear(size, inner_size), Linear(inner_size, size)

    def add(self, stream: Tensor, update: Tensor) -> Tensor:
        added: Tensor = stream + self.dropout(update)
        return added

    def feed(self, stream: Tensor) -> Tensor:
        inner = self.dropout(self.widen(self.feed_norm(stream)).relu())
        return self.add(stream, self.narrow(inner))


class EncoderLayer(Layer):
    def forward(self, stream: Tensor, mask: Tensor) -> Tensor:
        normed = self.own_norm(stream)
        looked = self.own(normed, *self.own.remember(normed), mask, False)
        return self.feed(self.add(stream, looked))


class DecoderLayer(Layer):
    def __init__(self, size: int, inner_size: int, heads: int, dropout: float) -> None:
        super().__init__(size, inner_size, heads, dropout)
        self.cross_norm, self.cross = Norm(size), Attention(size, heads, dropout)

    def forward(self, stream: Tensor, image: Memory, past: State) -> Tensor:
        """Takes whole captions, [images * width, length, size], or one token after `past`.

        Then it is [images, width, size]. `past` has an image's keys and values, whose last
        `width` places this step fills, and a mask that shows each caption its own.
        """
        normed = self.own_norm(stream)
        keys, values = self.own.remember(normed)
        if past:
            past[0][:, :, -stream.shape[1] :], past[1][:, :, -stream.shape[1] :] = keys, values
        stream = self.add(stream, self.own(normed, *(past or (keys, values, None)), not past))
        # An image's captions ask together, so its keys and values are never repeated.
        asking = self.cross_norm(stream).view(len(image[0]), -1, stream.shape[-1])
        stream = self.add(stream, self.cross(asking, *image, False).view_as(stream))
        return self.feed(stream)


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
        self.encoder_norm, self.decoder_norm = Norm(hidden_size), Norm(hidden_size)
        for matrix in (weight for weight in self.parameters() if weight.ndim == 2):
            nn.init.xavier_uniform_(matrix)
        self.regions = Linear(feature_size, hidden_size)  # keeps PyTorch's initialisation
        self.dropout, self.region_dropout = nn.Dropout(dropout), nn.Dropout(region_dropout)

    def new_classifier(self, vocabulary_size: int) -> nn.Linear:
        classifier = super().new_classifier(vocabulary_size)
        nn.init.xavier_uniform_(classifier.weight)
        return classifier

    def encode(self, regions: Regions) -> Memory:
        return self._encode(self._embed(regions), regions)

    def start(self, memory: Memory, width: int) -> State:
        return Cache.empty(memory[:-1], width).state()

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        cache = Cache.of(state)
        place = _sinusoids(cache.steps, 1, self.hidden_size, tokens.device)
        cache = cache.extended()
        return self._decode(memory, tokens, place, cache), cache.state()

    def follow(self, state: State, parents: Tensor) -> State:
        return Cache.of(state).following(parents).state()

    def force(self, regions: Regions, captions: Forced, passes: int) -> list[Tensor]:
        """All positions at once. The passes share the embedded regions and nothing after."""
        embedded, inputs = self._embed(regions), captions.inputs.flatten(0, 1)
        memories = (self._encode(embedded, regions) for _ in range(passes))
        places = _sinusoids(0, inputs.shape[1], self.hidden_size, inputs.device)
        hiddens = (self._decode(memory, inputs, places) for memory in memories)
        return [hidden.flatten(0, 1).index_select(0, captions.positions) for hidden in hiddens]

    def _embed(self, regions: Regions) -> Tensor:
        embedded: Tensor = self.region_dropout(self.regions(regions.features).relu())
        return embedded

    def encoder_masks(self, regions: Regions) -> Iterator[Tensor]:
        """One for each layer."""
        return (regions.mask[:, None, None] for _ in self.encoder)

    def _encode(self, stream: Tensor, regions: Regions) -> Memory:
        """Each decoder layer's keys and values for the image, then the mask."""
        for layer, own_mask in zip(self.encoder, self.encoder_masks(regions), strict=True):
            stream = layer(stream, own_mask)
        stream, mask = self.encoder_norm(stream), regions.mask[:, None, None]
        layers = (layer for layer in self.decoder if isinstance(layer, DecoderLayer))
        return *(tensor for layer in layers for tensor in layer.cross.remember(stream)), mask

    def _decode(
        self, memory: Memory, tokens: Tensor, places: Tensor, cache: Cache | None = None
    ) -> Tensor:
        stream = self.dropout(self.words(tokens) * math.sqrt(self.hidden_size) + places)
        filled = cache.filled() if cache else ()
        for number, layer in enumerate(self.decoder):
            own = slice(2 * number, 2 * number + 2)
            past = (*filled[own], cache.mask[:, None]) if cache else ()
            stream = layer(stream, (*memory[own], memory[-1]), past)
        normed: Tensor = self.decoder_norm(stream)
        return normed


def _sinusoids(first: int, count: int, size: int, device: torch.device) -> Tensor:
    rates = (torch.arange(0, size, 2, device=device) * (-math.log(10_000) / size)).exp()
    angles = torch.arange(first, first + count, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :size]
