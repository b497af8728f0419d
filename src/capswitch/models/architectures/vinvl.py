"""The Oscar captioner (Li et al. 2020), as VinVL uses it: one BERT over caption, tags and regions.

Tags and regions never see the caption, so they are read once for an image. A word is predicted at a
mask token, which sees them and the words before it.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from capswitch.core.devices import send
from capswitch.core.errors import CapswitchError
from capswitch.core.param_types import Count, Fraction, Natural, Positive
from capswitch.core.registry import architecture, load_entry
from capswitch.data.batches import Forced, Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.architectures.attention import attend, by_head
from capswitch.models.body import Body, Memory, Origin, State
from capswitch.models.stepwise import Linear

_MASKED_SHARE, _MOST_MASKED = 0.15, 3


class Layer(nn.Module):
    def __init__(self, size: int, inner_size: int, heads: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.query, self.key, self.value, self.output = (Linear(size, size) for _ in range(4))
        self.widen, self.narrow = Linear(size, inner_size), Linear(inner_size, size)
        self.own_norm, self.feed_norm = nn.LayerNorm(size, eps), nn.LayerNorm(size, eps)

    def finish(self, stream: Tensor, looked: Tensor) -> Tensor:
        stream = self.own_norm(stream + self.dropout(self.output(looked)))
        fed = self.narrow(functional.gelu(self.widen(stream)))
        finished: Tensor = self.feed_norm(stream + self.dropout(fed))
        return finished

    def forward(
        self, stream: Tensor, image: Memory, past: State, sees: Tensor
    ) -> tuple[Tensor, State]:
        """Takes [images, width, slots, size]. `sees` is [slots, past and own slots]."""
        own = self.key(stream), self.value(stream)
        own = (torch.cat([past[0], own[0]], 2), torch.cat([past[1], own[1]], 2)) if past else own
        (keys, values, is_real), (_, width, slots, size) = image, stream.shape
        queries = self.query(stream) / math.sqrt(size // self.heads)
        queries, own_keys, own_values = (
            torch.unflatten(each, -1, (self.heads, -1)).permute(0, 3, 1, 2, 4)
            for each in (queries, *own)
        )
        # An image's captions ask together, so its keys and values are never repeated.
        outward = (queries.flatten(2, 3) @ keys.mT).masked_fill(~is_real, -torch.inf)
        inward = (queries @ own_keys.mT).masked_fill(~sees, -torch.inf).flatten(2, 3)
        weights = self.dropout(torch.cat([outward, inward], -1).softmax(-1))
        outward, inward = weights.split([keys.shape[2], sees.shape[1]], -1)
        looked = (outward @ values).unflatten(2, (width, slots))
        looked = looked + inward.unflatten(2, (width, slots)) @ own_values
        return self.finish(stream, looked.permute(0, 2, 3, 1, 4).flatten(3)), own


@architecture("vinvl", label="VinVL", version=1, model_keys=("bert",))
class Vinvl(Body):
    def __init__(
        self,
        vocabulary_size: int,
        feature_size: int,
        *,
        bert: str = "",
        hidden_size: Count = 768,
        feedforward_size: Count = 3072,
        layers: Count = 12,
        heads: Count = 12,
        positions: Count = 512,
        norm_eps: Positive = 1e-12,
        dropout: Fraction = 0.1,
        masking: Literal["few", "each"] = "few",
        caption_slots: Count = 40,
        tag_slots: Natural = 30,
        region_slots: Count = 50,
        append_boxes: bool = True,
        region_norm_eps: Fraction = 0.0,
    ) -> None:
        """`bert` is for `origin` alone. With a `region_norm_eps` of 0, regions have no norm."""
        super().__init__()
        if caption_slots + tag_slots > positions:
            raise CapswitchError(
                f"vinvl has {positions} positions. Lower its caption_slots or tag_slots."
            )
        self.hidden_size, self.masking, self.needs_boxes = hidden_size, masking, append_boxes
        self.caption_slots, self.tag_slots = caption_slots, tag_slots
        self.region_slots = region_slots
        self.words = nn.Embedding(vocabulary_size, hidden_size)
        self.mask = nn.Parameter(torch.randn(hidden_size))  # a study's words include none
        self.places = nn.Embedding(positions, hidden_size)
        self.segments = nn.Embedding(2, hidden_size)
        self.text_norm, self.dropout = nn.LayerNorm(hidden_size, norm_eps), nn.Dropout(dropout)
        self.regions = nn.Linear(feature_size + 6 * append_boxes, hidden_size)
        self.region_norm = (
            nn.LayerNorm(hidden_size, region_norm_eps) if region_norm_eps else nn.Identity()
        )
        sizes = (hidden_size, feedforward_size, heads, dropout, norm_eps)
        self.layers = nn.ModuleList(Layer(*sizes) for _ in range(layers))
        self.transform = Linear(hidden_size, hidden_size)
        self.transform_norm = nn.LayerNorm(hidden_size, norm_eps)

    @classmethod
    def origin(cls, vocabulary: Vocabulary, sizes: dict[str, Any]) -> Origin:
        if not sizes.get("bert"):
            return super().origin(vocabulary, sizes)
        origin: Origin = load_entry("capswitch.models.foreign.oscar:from_bert")(sizes)
        return origin

    def encode(self, regions: Regions) -> Memory:
        """Each layer's keys and values for the tags and regions, then which of those are real."""
        stream, is_real = self._context(regions)
        is_real, memory = is_real[:, None, None], Memory()
        for layer in self.layers:
            assert isinstance(layer, Layer)
            memory += tuple(by_head(each(stream), layer.heads) for each in (layer.key, layer.value))
            if layer is not self.layers[-1]:
                queries = by_head(layer.query(stream), layer.heads)
                dropout = self.dropout.p * self.training
                looked = attend(queries, memory[-2], memory[-1], is_real, dropout)
                stream = layer.finish(stream, looked)
        return *memory, is_real

    def start(self, memory: Memory, width: int) -> State:
        return ()

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Reads the token and a mask after it, and keeps the states of only the first."""
        done = state[0].shape[2] if state else 0
        places = torch.arange(done + 2, device=tokens.device)
        words = self.words(tokens)
        words = torch.stack([words, self.mask.expand_as(words)], 2)
        hidden, cache = self._read(
            memory, words, places[done:], state, places <= places[done:, None]
        )
        return self._head(hidden[:, :, 1]), tuple(each[:, :, :-1] for each in cache)

    def force(self, regions: Regions, captions: Forced, passes: int) -> list[Tensor]:
        """As in decoding, but at once: each word has a mask after it, which no other sees."""
        words, steps = self.words(captions.inputs), captions.inputs.shape[-1]
        words = torch.cat([words, self.mask.expand_as(words)], 2)
        times = torch.arange(steps, device=words.device)
        earlier, itself = times <= times[:, None], times == times[:, None]
        sees = torch.cat([earlier.repeat(2, 1), functional.pad(itself, (0, 0, steps, 0))], 1)
        places = torch.cat([times, times + 1])
        read = (self._read(self.encode(regions), words, places, (), sees)[0] for _ in range(passes))
        return [self._head(each[:, :, steps:].flatten(0, 2)[captions.positions]) for each in read]

    def lesson(self, regions: Regions, captions: Forced) -> tuple[Tensor, Forced]:
        """Oscar's masks a few slots: 80% with the mask, 10% with any token, and 10% not at all."""
        if self.masking == "each":
            return super().lesson(regions, captions)
        device, lengths = captions.inputs.device, captions.lengths[..., None]
        counts = (_MASKED_SHARE * (lengths + 1)).round().clamp(1, _MOST_MASKED)
        is_real = torch.arange(captions.inputs.shape[-1]) < lengths
        ranks = torch.rand(is_real.shape).masked_fill(~is_real, 2).argsort(-1).argsort(-1)
        is_picked = (ranks < counts) & is_real
        positions = send(is_picked.flatten().nonzero()[:, 0], device)
        fates = send(torch.rand(is_real.shape).masked_fill(~is_picked, 1), device)
        tokens = captions.padded(captions.targets)
        shown = torch.where(fates < 0.9, torch.randint_like(tokens, len(self.vocabulary)), tokens)
        words = torch.where((fates < 0.8)[..., None], self.mask, self.words(shown))
        words = torch.cat([self.words(captions.inputs[..., :1]), words], 2)
        places = torch.arange(words.shape[2], device=device)
        read, _ = self._read(self.encode(regions), words, places, (), places <= places[:, None])
        taught = captions._replace(positions=positions, targets=tokens.flatten()[positions])
        return self._head(read[:, :, 1:].flatten(0, 2)[positions]), taught

    def _context(self, regions: Regions) -> tuple[Tensor, Tensor]:
        values = regions.features
        if self.needs_boxes:
            assert regions.boxes is not None
            sides = regions.boxes[..., 2:] - regions.boxes[..., :2]
            values = torch.cat([values, regions.boxes, sides], -1)
        stream = self.dropout(self.region_norm(self.regions(values[:, : self.region_slots])))
        is_real = regions.mask[:, : self.region_slots]
        if not self.tag_slots:
            return stream, is_real
        if regions.tags is None:
            raise CapswitchError(
                "vinvl reads the names of an image's objects, and these features have none. Give "
                "them as features.tags, or as 'tags' in an .npz file, or take a detector as "
                "features.backbone. To train it without, set architectures.vinvl.tag_slots to 0."
            )
        words, most = self.vocabulary, self.tag_slots - 1
        listed = [[[*words.encode(text.lower())[:most], words.end]] for text in regions.tags]
        tokens, lengths = Sentences.pad(listed).to(values.device)
        places = torch.arange(tokens.shape[-1], device=values.device)
        tags = self._embed(self.words(tokens[:, 0]), self.caption_slots + places, segment=1)
        return torch.cat([tags, stream], 1), torch.cat([places < lengths, is_real], 1)

    def _embed(self, words: Tensor, places: Tensor, segment: int) -> Tensor:
        summed = words + self.places(places) + self.segments.weight[segment]
        embedded: Tensor = self.dropout(self.text_norm(summed))
        return embedded

    def _read(
        self, memory: Memory, words: Tensor, places: Tensor, past: State, sees: Tensor
    ) -> tuple[Tensor, State]:
        stream, cache = self._embed(words, places, segment=0), State()
        for number, layer in enumerate(self.layers):
            own = slice(2 * number, 2 * number + 2)
            stream, grown = layer(stream, (*memory[own], memory[-1]), past[own], sees)
            cache += grown
        return stream, cache

    def _head(self, stream: Tensor) -> Tensor:
        hidden: Tensor = self.transform_norm(functional.gelu(self.transform(stream)))
        return hidden
