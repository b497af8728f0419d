"""The language half of a chat model, as a body. It is never trained."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache

from capswitch.data.batches import ForcedCaptions, Regions
from capswitch.data.chat import ChatModel
from capswitch.models.body import Body, Memory, State
from capswitch.models.foreign.chat_cache import (
    SPARE_STEPS,
    InPlaceLayer,
    grouped_attention,
    with_room,
)


class _Encoded(NamedTuple):
    prompt: str
    regions: Regions
    memory: Memory


# One for each model, however many bodies it has for other prompts.
_last_encoded: WeakKeyDictionary[ChatModel, _Encoded] = WeakKeyDictionary()


class ChatBody(Body):
    """An image has one row of the cache, which holds its prompt and then all its captions' tokens.

    A mask says which of those each caption attends to, so a beam copies and reorders nothing.

    The memory is:
        first_hidden    [images, hidden], of the prompt's last token
        next_position   [images], the position id of a caption's first token
        prompt_mask     [images, keys], false where the prompt is padded
        *cache          each layer's keys and values, [images, heads, keys, head size]
    The state is:
        attention_mask  [images, width, keys]
        step_counter    [images, steps taken], of which only the shape is read
        *cache          a copy with room for more keys, which `step` fills in place
    So a state can be continued only once. For several searches, `start` several states.
    """

    has_slow_steps = True

    def __init__(self, chat: ChatModel, prompt: str) -> None:
        super().__init__()
        self.chat = chat
        self.prompt = prompt
        self.hidden_size = chat.model.get_output_embeddings().in_features

    @torch.no_grad()
    def encode(self, regions: Regions) -> Memory:
        """Return the memory of the prompts. It is kept, so that all classifiers share one pass."""
        kept = _last_encoded.get(self.chat)
        if kept and kept.regions is regions and kept.prompt == self.prompt:
            return kept.memory
        del kept
        _last_encoded.pop(self.chat, None)  # frees its cache before the next is made
        memory = self._prefill(regions)
        _last_encoded[self.chat] = _Encoded(self.prompt, regions, memory)
        return memory

    def _prefill(self, regions: Regions) -> Memory:
        """Run all the prompts in one pass.

        The whole model runs, as only it knows its masks and positions for a picture.
        """
        assert regions.boxes is not None
        sizes = [(width, height) for width, height in regions.boxes[:, 0, 2:].int().tolist()]
        inputs = self.chat.padded_text_inputs(self.prompt, sizes)
        inputs = {key: value.to(regions.mask.device) for key, value in inputs.items()}
        token_counts = regions.mask.sum(1).tolist()
        vision_output = self.chat.as_vision_output(regions.features[regions.mask], token_counts)
        cache = DynamicCache()
        hook_outputs: dict[str, Any] = {}

        def record(_: nn.Module, __: Any, kwargs: dict[str, Any], output: Any) -> None:
            hook_outputs["position_ids"] = kwargs.get("position_ids")
            hook_outputs["hidden"] = output[0]

        with self.chat.decoder.register_forward_hook(record, with_kwargs=True):
            self.chat.model(
                **inputs,
                pixel_values=None,
                mm_encoder_outputs={"image": vision_output},
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
        prompt_mask = inputs["attention_mask"].bool()
        last_tokens = prompt_mask.sum(1) - 1
        images = torch.arange(len(sizes), device=prompt_mask.device)
        last_positions = last_tokens
        if (position_ids := hook_outputs["position_ids"]) is not None:
            # Qwen's have several axes: [axes, images, tokens].
            by_axis = position_ids.expand(*position_ids.shape[:-2], *prompt_mask.shape)
            last_positions = by_axis[..., images, last_tokens].view(-1, len(images)).amin(0)
        first_hidden = hook_outputs["hidden"][images, last_tokens]
        tensors = (tensor for layer in cache.layers for tensor in (layer.keys, layer.values))
        return first_hidden, last_positions + 1, prompt_mask, *tensors

    def bytes_for_image(self, prompt_tokens: int, caption_tokens: int) -> int:
        """Return about the most memory that one image of a batch takes, with all its captions."""
        model = self.chat.model
        config = model.config.get_text_config()
        heads = config.num_attention_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        key_size = head_size * (getattr(config, "num_key_value_heads", None) or heads)
        cached = 2 * key_size * config.num_hidden_layers
        # What one layer holds while it runs, and the image tokens, partly in float32.
        inner_size = getattr(config, "intermediate_size", 4 * config.hidden_size)
        passing = 3 * inner_size + 12 * config.hidden_size
        reading = prompt_tokens * (cached + passing)
        writing = (2 * prompt_tokens + caption_tokens) * cached  # the memory's and the state's
        return int(max(reading, writing) * model.dtype.itemsize)

    def start(self, memory: Memory, width: int) -> State:
        _, next_position, prompt_mask, *cache = memory
        attention_mask = prompt_mask[:, None].expand(-1, width, -1)
        step_counter = next_position.new_zeros(len(prompt_mask), 0)
        room = SPARE_STEPS * width
        return attention_mask, step_counter, *(with_room(tensor, room) for tensor in cache)

    def reorder_state(self, state: State, parents: Tensor) -> State:
        """Give each beam its parent's attention mask. The cache stays as it is."""
        attention_mask, *rest = state
        return attention_mask.take_along_dim(parents[..., None], 1), *rest

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        first_hidden, next_position = memory[:2]
        attention_mask, step_counter, *cache = state
        images, width = tokens.shape
        steps_taken = step_counter.shape[1]
        step_counter = step_counter.new_zeros(images, steps_taken + 1)
        if steps_taken == 0:  # the prompt's last token stands for the start token
            hidden = first_hidden[:, None].expand(-1, width, -1).float()
            return hidden, (attention_mask, step_counter, *cache)
        # Of the tokens that this step adds to the cache, each caption attends only to its own.
        new_keys = torch.eye(width, dtype=torch.bool, device=tokens.device).expand(images, -1, -1)
        attention_mask = torch.cat([attention_mask, new_keys], -1)
        positions = (next_position + steps_taken - 1)[:, None].expand(-1, width)
        hidden = self._run_decoder(tokens, positions, attention_mask, cache)
        return hidden, (attention_mask, step_counter, *cache)

    def teacher_force(
        self, regions: Regions, captions: ForcedCaptions, passes: int
    ) -> list[Tensor]:
        first_hidden, next_position, prompt_mask, *cache = self.encode(regions)
        images, width, steps = captions.inputs.shape
        hidden = first_hidden[:, None, None].float().repeat(1, width, steps, 1)
        # Each image's tokens are packed in one row without their padding, which would cost as much.
        is_token = (torch.arange(1, steps) < captions.lengths[..., None]).flatten(1)
        packed_length = int(is_token.sum(1).max())
        if packed_length:
            tokens_first = (~is_token).byte().argsort(dim=1, stable=True)
            order = tokens_first[:, :packed_length].to(first_hidden.device)
            tokens = captions.inputs[..., 1:].flatten(1).gather(1, order)
            caption = order // (steps - 1)  # of each packed token
            time = order % (steps - 1)
            same_caption = caption[..., None] == caption[:, None]
            causal = time[..., None] >= time[:, None]
            to_prompt = prompt_mask[:, None].expand(-1, packed_length, -1)
            attention_mask = torch.cat([to_prompt, same_caption & causal], -1)
            positions = next_position[:, None] + time
            cache = [with_room(tensor, packed_length) for tensor in cache]
            packed_hidden = self._run_decoder(tokens, positions, attention_mask, cache)
            hidden[torch.arange(images)[:, None], caption, time + 1] = packed_hidden
        # It has no dropout, so all passes are alike.
        return [hidden.flatten(0, 2)[captions.positions]] * passes

    @torch.no_grad()
    def _run_decoder(
        self, tokens: Tensor, positions: Tensor, attention_mask: Tensor, cached: list[Tensor]
    ) -> Tensor:
        """Return the hidden states, [images, tokens, hidden], and add these tokens to `cached`.

        `tokens` and `positions` are [images, tokens], and `attention_mask` [images, tokens, keys].
        """
        length = attention_mask.shape[-1] - tokens.shape[1]
        layers = zip(cached[::2], cached[1::2], strict=True)
        cache = Cache(layers=[InPlaceLayer(keys, values, length) for keys, values in layers])
        with grouped_attention(self.chat.decoder.config):
            output = self.chat.decoder(
                inputs_embeds=self.chat.model.get_input_embeddings()(tokens),
                position_ids=positions,
                attention_mask=self._layer_masks(attention_mask),
                cache=cache,
                use_cache=True,
            )
        hidden: Tensor = output[0].float()
        return hidden

    def _layer_masks(self, attention_mask: Tensor) -> Tensor | dict[str, Tensor]:
        """Return the mask as the decoder takes it, with one for each type of layer if need be."""
        config, dtype = self.chat.model.config.get_text_config(), self.chat.model.dtype
        layer_types = getattr(config, "layer_types", None)
        window = getattr(config, "sliding_window", None)
        full = _additive_mask(attention_mask, dtype)
        is_sliding = layer_types is None or "sliding_attention" in layer_types
        if not (window and is_sliding):
            return full
        # Counted among the keys that a token attends to, as other captions' lie in between.
        distance = attention_mask.flip(-1).cumsum(-1).flip(-1)
        sliding = _additive_mask(attention_mask & (distance <= window), dtype)
        return {"full_attention": full, "sliding_attention": sliding} if layer_types else sliding


def _additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a boolean [images, tokens, keys] as [images, 1, tokens, keys] to add to the scores."""
    zeros = torch.zeros_like(allowed, dtype=dtype)
    return zeros.masked_fill(~allowed, torch.finfo(dtype).min)[:, None]
