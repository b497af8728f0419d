"""The language half of a chat model, as a body. It is never trained."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from capswitch.data.batches import ForcedCaptions, Regions
from capswitch.data.chat import ChatModel, Size
from capswitch.models.body import Body, Memory, State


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
        *cache
    """

    def __init__(self, chat: ChatModel, prompt: str) -> None:
        super().__init__()
        self.chat = chat
        self.prompt = prompt
        self.hidden_size = chat.model.get_output_embeddings().in_features
        self._last_encoded: tuple[Regions, Memory] | None = None

    @torch.no_grad()
    def encode(self, regions: Regions) -> Memory:
        """Return the memory of the prompts. It is kept, so that all classifiers share one pass."""
        if self._last_encoded is None or self._last_encoded[0] is not regions:
            self._last_encoded = None  # frees its cache before the next is made
            self._last_encoded = regions, self._prefill(regions)
        return self._last_encoded[1]

    def _prefill(self, regions: Regions) -> Memory:
        """Run the prompts, those of equal pictures' sizes together, and pad them on the left."""
        assert regions.boxes is not None
        sizes = regions.boxes[:, 0, 2:].int().tolist()
        token_counts = regions.mask.sum(1).tolist()
        groups = defaultdict(list)
        for image, (size, token_count) in enumerate(zip(sizes, token_counts, strict=True)):
            groups[tuple(size), token_count].append(image)

        by_image = {}
        for (size, token_count), images in groups.items():
            memory = self._prefill_group(regions.features[images, :token_count], size)
            for row, image in enumerate(images):
                by_image[image] = [tensor[row] for tensor in memory]

        in_order = [by_image[image] for image in range(len(sizes))]
        first_hidden, next_position, prompt_mask, *cache = zip(*in_order, strict=True)
        return (
            torch.stack(first_hidden),
            torch.stack(next_position),
            _stack_left_padded(prompt_mask, dim=-1),
            *(_stack_left_padded(tensors, dim=-2) for tensors in cache),
        )

    def _prefill_group(self, image_tokens: Tensor, size: Size) -> Memory:
        """Return the memory for pictures of one size, given as [images, tokens, values].

        The whole model runs, as only it knows its masks and positions for a picture.
        """
        inputs = self.chat.text_inputs(self.prompt, size, len(image_tokens))
        inputs = {key: value.to(image_tokens.device) for key, value in inputs.items()}
        vision_outputs = {"image": self.chat.as_vision_output(image_tokens)}
        cache = DynamicCache()
        hook_outputs: dict[str, Any] = {}

        def record(_: nn.Module, __: Any, kwargs: dict[str, Any], output: Any) -> None:
            hook_outputs["position_ids"] = kwargs.get("position_ids")
            hook_outputs["last_hidden"] = output[0][:, -1]

        with self.chat.decoder.register_forward_hook(record, with_kwargs=True):
            self.chat.model(
                **inputs,
                pixel_values=None,
                mm_encoder_outputs=vision_outputs,
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
        input_ids, position_ids = inputs["input_ids"], hook_outputs["position_ids"]
        if position_ids is None:
            last_position = input_ids.shape[1] - 1
        else:
            last_position = position_ids[..., -1].min()
        next_position = input_ids.new_ones(len(image_tokens)) + last_position
        prompt_mask = torch.ones_like(input_ids, dtype=torch.bool)
        return hook_outputs["last_hidden"], next_position, prompt_mask, *_cache_tensors(cache)

    def start(self, memory: Memory, width: int) -> State:
        _, next_position, prompt_mask, *cache = memory
        attention_mask = prompt_mask[:, None].expand(-1, width, -1)
        step_counter = next_position.new_zeros(len(prompt_mask), 0)
        return attention_mask, step_counter, *cache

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
        hidden, cache = self._run_decoder(tokens, positions, attention_mask, cache)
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
            packed_hidden, _ = self._run_decoder(tokens, positions, attention_mask, cache)
            hidden[torch.arange(images)[:, None], caption, time + 1] = packed_hidden
        # It has no dropout, so all passes are alike.
        return [hidden.flatten(0, 2)[captions.positions]] * passes

    @torch.no_grad()
    def _run_decoder(
        self, tokens: Tensor, positions: Tensor, attention_mask: Tensor, cached: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the hidden states, [images, tokens, hidden], and the cache with these tokens.

        `tokens` and `positions` are [images, tokens], and `attention_mask` [images, tokens, keys].
        """
        cache = DynamicCache(zip(cached[::2], cached[1::2], strict=True))
        output = self.chat.decoder(
            inputs_embeds=self.chat.model.get_input_embeddings()(tokens),
            position_ids=positions,
            attention_mask=self._layer_masks(attention_mask),
            cache=cache,
            use_cache=True,
        )
        return output[0].float(), _cache_tensors(cache)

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


def _stack_left_padded(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """Stack tensors, after padding the start of dimension `dim` (-1 or -2) to the longest."""
    longest = max(tensor.shape[dim] for tensor in tensors)
    later_dims = () if dim == -1 else (0, 0)
    return torch.stack(
        [
            nn.functional.pad(tensor, (*later_dims, longest - tensor.shape[dim], 0))
            for tensor in tensors
        ]
    )


def _cache_tensors(cache: Any) -> list[Tensor]:
    """Return the first layer's keys and values, then the second's, and so on."""
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
