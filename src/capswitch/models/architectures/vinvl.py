"""The Oscar captioner (Li et al. 2020), as VinVL uses it: one BERT over caption, tags and regions.

Tags and regions never see the caption, so they are read once for an image. A word is predicted at a
mask token, which sees them and the words before it.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from capswitch.core.cpu_tuning.layers import Linear
from capswitch.core.devices import to_device
from capswitch.core.errors import CapswitchError
from capswitch.core.param_types import Count, Fraction, Natural, Positive
from capswitch.core.registry import architecture, load_entry
from capswitch.data.batches import ForcedCaptions, Regions, Sentences
from capswitch.data.vocabulary import Vocabulary
from capswitch.models.architectures.attention import attend, split_heads
from capswitch.models.architectures.vinvl_layer import BertLayer
from capswitch.models.body import Body, Memory, Origin, State

_MASKED_SHARE = 0.15  # of a caption's tokens, in training
_MAX_MASKED = 3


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
        self.hidden_size = hidden_size
        self.masking = masking
        self.needs_boxes = append_boxes
        self.caption_slots = caption_slots
        self.tag_slots = tag_slots
        self.region_slots = region_slots
        self.words = nn.Embedding(vocabulary_size, hidden_size)
        self.mask = nn.Parameter(torch.randn(hidden_size))  # the mask token's embedding
        self.places = nn.Embedding(positions, hidden_size)  # position embeddings
        self.segments = nn.Embedding(2, hidden_size)
        self.text_norm = nn.LayerNorm(hidden_size, norm_eps)
        self.dropout = nn.Dropout(dropout)
        box_size = 6 if append_boxes else 0  # two corners, the width and the height
        self.regions = nn.Linear(feature_size + box_size, hidden_size)
        self.region_norm = (
            nn.LayerNorm(hidden_size, region_norm_eps) if region_norm_eps else nn.Identity()
        )
        sizes = (hidden_size, feedforward_size, heads, dropout, norm_eps)
        self.layers = nn.ModuleList(BertLayer(*sizes) for _ in range(layers))
        self.transform = Linear(hidden_size, hidden_size)
        self.transform_norm = nn.LayerNorm(hidden_size, norm_eps)

    @classmethod
    def origin(cls, vocabulary: Vocabulary, sizes: dict[str, Any]) -> Origin:
        """Return the vocabulary, sizes and weights of the BERT that `bert` names, if any."""
        if not sizes.get("bert"):
            return super().origin(vocabulary, sizes)
        origin: Origin = load_entry("capswitch.models.foreign.oscar:from_bert")(sizes)
        return origin

    def encode(self, regions: Regions) -> Memory:
        """Return each layer's keys and values for the tags and regions, and then their mask."""
        x, mask = self._embed_image(regions)
        mask = mask[:, None, None]
        dropout = self.dropout.p if self.training else 0.0
        keys_and_values: Memory = ()
        for layer in self.layers:
            assert isinstance(layer, BertLayer)
            keys = split_heads(layer.key(x), layer.heads)
            values = split_heads(layer.value(x), layer.heads)
            keys_and_values += (keys, values)
            if layer is not self.layers[-1]:  # nothing reads the last layer's output
                queries = split_heads(layer.query(x), layer.heads)
                x = layer.after_attention(x, attend(queries, keys, values, mask, dropout))
        return *keys_and_values, mask

    def start(self, memory: Memory, width: int) -> State:
        return ()

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read the token and a mask token after it, and cache only the first's keys and values."""
        cached = state[0].shape[2] if state else 0
        positions = torch.arange(cached + 2, device=tokens.device)
        new_positions = positions[cached:]
        causal_mask = positions <= new_positions[:, None]
        words = self.words(tokens)
        words = torch.stack([words, self.mask.expand_as(words)], 2)
        hidden, cache = self._run_layers(memory, words, new_positions, state, causal_mask)
        return self._head(hidden[:, :, 1]), tuple(tensor[:, :, :-1] for tensor in cache)

    def teacher_force(
        self, regions: Regions, captions: ForcedCaptions, passes: int
    ) -> list[Tensor]:
        """Teacher-force all positions at once, with the results that `step` would give.

        The slots are the words, and then a mask token for each word. That token sees itself and
        the words up to that one, and no other slot sees it.
        """
        steps = captions.inputs.shape[-1]
        words = self.words(captions.inputs)
        words = torch.cat([words, self.mask.expand_as(words)], 2)
        times = torch.arange(steps, device=words.device)
        positions = torch.cat([times, times + 1])
        sees_words = (times <= times[:, None]).repeat(2, 1)
        sees_mask_tokens = functional.pad(times == times[:, None], (0, 0, steps, 0))
        attention_mask = torch.cat([sees_words, sees_mask_tokens], 1)
        outputs = []
        for _ in range(passes):
            hidden, _ = self._run_layers(self.encode(regions), words, positions, (), attention_mask)
            at_mask_tokens = hidden[:, :, steps:].flatten(0, 2)
            outputs.append(self._head(at_mask_tokens[captions.positions]))
        return outputs

    def lesson(self, regions: Regions, captions: ForcedCaptions) -> tuple[Tensor, ForcedCaptions]:
        """Return hidden states and targets for a few random tokens of each caption, as Oscar does.

        Of those, 80% are shown as the mask token, 10% as a random token, and 10% as they are.
        """
        if self.masking == "each":
            return super().lesson(regions, captions)
        device = captions.inputs.device
        is_target = _pick_targets(captions)
        targets_at = to_device(is_target.flatten().nonzero()[:, 0], device)
        draws = to_device(torch.rand(is_target.shape).masked_fill(~is_target, 1), device)
        tokens = captions.padded(captions.targets)
        random_tokens = torch.randint_like(tokens, len(self.vocabulary))
        shown = torch.where(draws < 0.9, random_tokens, tokens)
        words = torch.where((draws < 0.8)[..., None], self.mask, self.words(shown))
        start = self.words(captions.inputs[..., :1])
        words = torch.cat([start, words], 2)
        positions = torch.arange(words.shape[2], device=device)
        causal_mask = positions <= positions[:, None]
        hidden, _ = self._run_layers(self.encode(regions), words, positions, (), causal_mask)
        masked = captions._replace(positions=targets_at, targets=tokens.flatten()[targets_at])
        return self._head(hidden[:, :, 1:].flatten(0, 2)[targets_at]), masked

    def _embed_image(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Return the embedded tags and regions, [images, slots, hidden], and their mask."""
        features = regions.features
        if self.needs_boxes:
            assert regions.boxes is not None
            sides = regions.boxes[..., 2:] - regions.boxes[..., :2]
            features = torch.cat([features, regions.boxes, sides], -1)
        embedded = self.dropout(self.region_norm(self.regions(features[:, : self.region_slots])))
        mask = regions.mask[:, : self.region_slots]
        if not self.tag_slots:
            return embedded, mask
        tags, tag_mask = self._embed_tags(regions)
        return torch.cat([tags, embedded], 1), torch.cat([tag_mask, mask], 1)

    def _embed_tags(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Return the embedded tokens of the tags, [images, slots, hidden], and their mask."""
        if regions.tags is None:
            raise CapswitchError(
                "vinvl reads the names of an image's objects, and these features have none. Give "
                "them as features.tags, or as 'tags' in an .npz file, or take a detector as "
                "features.backbone. To train it without, set architectures.vinvl.tag_slots to 0."
            )
        device = regions.features.device
        sentences = []  # one for each image
        for text in regions.tags:
            encoded = self.vocabulary.encode(text.lower())[: self.tag_slots - 1]
            sentences.append([[*encoded, self.vocabulary.end]])
        tokens, lengths = Sentences.pad(sentences).to(device)
        slots = torch.arange(tokens.shape[-1], device=device)
        tags = self._embed_text(self.words(tokens[:, 0]), self.caption_slots + slots, segment=1)
        return tags, slots < lengths

    def _embed_text(self, words: Tensor, positions: Tensor, segment: int) -> Tensor:
        """Return BERT's input: word embeddings plus those of position and segment, normalised."""
        summed = words + self.places(positions) + self.segments.weight[segment]
        embedded: Tensor = self.dropout(self.text_norm(summed))
        return embedded

    def _run_layers(
        self, memory: Memory, words: Tensor, positions: Tensor, past: State, mask: Tensor
    ) -> tuple[Tensor, State]:
        """Return the last layer's output for embedded words, and each layer's keys and values."""
        x = self._embed_text(words, positions, segment=0)
        cache: State = ()
        for index, layer in enumerate(self.layers):
            pair = slice(2 * index, 2 * index + 2)  # this layer's keys and values
            image = (*memory[pair], memory[-1])
            x, keys_and_values = layer(x, image, past[pair], mask)
            cache += keys_and_values
        return x, cache

    def _head(self, x: Tensor) -> Tensor:
        """Apply BERT's prediction head, up to the classifier."""
        hidden: Tensor = self.transform_norm(functional.gelu(self.transform(x)))
        return hidden


def _pick_targets(captions: ForcedCaptions) -> Tensor:
    """Return a mask of a few random tokens in each caption, [images, width, steps]."""
    lengths = captions.lengths[..., None]
    counts = (_MASKED_SHARE * (lengths + 1)).round().clamp(1, _MAX_MASKED)
    in_caption = torch.arange(captions.inputs.shape[-1]) < lengths
    draws = torch.rand(in_caption.shape).masked_fill(~in_caption, 2)  # padding ranks last
    ranks = draws.argsort(-1).argsort(-1)
    return (ranks < counts) & in_caption
