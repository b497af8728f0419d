"""A pre-norm encoder-decoder Transformer over regions, decoding with a key-value cache."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from capswitch.core.param_types import Count, Fraction
from capswitch.core.registry import architecture
from capswitch.data.batches import Forced, Regions
from capswitch.models.architectures.attention import Norm, attend, by_head
from capswitch.models.architectures.linear import Linear
from capswitch.models.body import Body, Memory, State, flat_rows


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

    def forward(self, stream: Tensor, image: Memory, past: State) -> tuple[Tensor, State]:
        """Takes [images * width, length, size]: whole captions, or one token after `past`.

        `past` has the keys and the values, each with a last position for this token to fill.
        """
        normed = self.own_norm(stream)
        cache: State = self.own.key(normed), self.own.value(normed)
        if past:
            past[0][:, -1:], past[1][:, -1:] = cache
            cache = past
        keys, values = (by_head(each, self.own.heads) for each in cache)
        stream = self.add(stream, self.own(normed, keys, values, None, stream.shape[1] > 1))
        # An image's captions ask together, so its keys and values are never repeated.
        asking = self.cross_norm(stream).view(len(image[0]), -1, stream.shape[-1])
        stream = self.add(stream, self.cross(asking, *image, False).view_as(stream))
        return self.feed(stream), cache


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
        self.regions = nn.Linear(feature_size, hidden_size)  # keeps PyTorch's initialisation
        self.dropout, self.region_dropout = nn.Dropout(dropout), nn.Dropout(region_dropout)

    def new_classifier(self, vocabulary_size: int) -> nn.Linear:
        classifier = super().new_classifier(vocabulary_size)
        nn.init.xavier_uniform_(classifier.weight)
        return classifier

    def encode(self, regions: Regions) -> Memory:
        return self._encode(self._embed(regions), regions)

    def start(self, memory: Memory, width: int) -> State:
        return ()

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The state is each caption's place in the cache, and then the cache."""
        hidden, cache = self._decode(memory, tokens.reshape(-1, 1), _grown(state) if state else ())
        places = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        by_image = (tensor.unflatten(0, tokens.shape) for tensor in cache)
        return hidden.view(*tokens.shape, -1), (places, *by_image)

    def follow(self, state: State, parents: Tensor) -> State:
        """The cache stays where it is until the next step, which has to copy it anyway."""
        return (state[0].gather(1, parents), *state[1:]) if state else state

    def force(self, regions: Regions, captions: Forced, passes: int) -> list[Tensor]:
        """All positions at once. The passes share the embedded regions and nothing after."""
        embedded, inputs = self._embed(regions), captions.inputs.flatten(0, 1)
        memories = (self._encode(embedded, regions) for _ in range(passes))
        hiddens = (self._decode(memory, inputs, ())[0] for memory in memories)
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

    def _decode(self, memory: Memory, tokens: Tensor, past: State) -> tuple[Tensor, State]:
        first = past[0].shape[1] - 1 if past else 0
        places = _sinusoids(first, tokens.shape[1], self.hidden_size, tokens.device)
        stream = self.dropout(self.words(tokens) * math.sqrt(self.hidden_size) + places)
        cache: State = ()
        for number, layer in enumerate(self.decoder):
            own = slice(2 * number, 2 * number + 2)
            stream, grown = layer(stream, (*memory[own], memory[-1]), past[own])
            cache += grown
        return self.decoder_norm(stream), cache


def _grown(state: State) -> State:
    """Each caption's own keys and values, [rows, length + 1, size], in one copy."""
    places, *cache = state
    _, width, length, size = cache[0].shape
    times = torch.arange(length + 1, device=places.device).clamp_(max=length - 1)
    index = (length * flat_rows(places, width)[:, None] + times).flatten()
    return tuple(
        n.reshape(-1, size).index_select(0, index).view(-1, length + 1, size) for n in cache
    )


def _sinusoids(first: int, count: int, size: int, device: torch.device) -> Tensor:
    rates = (torch.arange(0, size, 2, device=device) * (-math.log(10_000) / size)).exp()
    angles = torch.arange(first, first + count, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :size]
