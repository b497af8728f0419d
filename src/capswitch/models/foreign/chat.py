"""A chat model as a captioner. Its language half is the body, and is never trained."""

import copy
from collections import defaultdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import DynamicCache, GenerationConfig

from capswitch.core.files import write_document
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.batches import Forced, Regions
from capswitch.data.chat import ChatModel, Size, chat_hub, working_dtype
from capswitch.data.hub import save_model
from capswitch.data.subwords import Answers
from capswitch.models.body import Body, Memory, State
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.hugging_face import untie
from capswitch.models.stored import StoredModel

FOLDER = "transformers"


class ChatBody(Body):
    """An image has one row of the cache, which holds its prompt and then all its captions' tokens.

    A mask says which of those each caption sees. So nothing is copied or reordered for a beam.
    The memory is (the first hidden state, the next position, which keys are real, *the cache).
    The state is (which keys each caption sees, the steps taken, *the cache).
    """

    def __init__(self, chat: ChatModel, prompt: str) -> None:
        super().__init__()
        self.chat, self.prompt = chat, prompt
        self.hidden_size = chat.whole.get_output_embeddings().in_features
        self.last: tuple[Regions, Memory] | None = None

    @torch.no_grad()
    def encode(self, regions: Regions) -> Memory:
        """The last batch is kept, so that it is read once for all classifiers."""
        if self.last is None or self.last[0] is not regions:
            self.last = None
            self.last = regions, self._read_prompts(regions)
        return self.last[1]

    def _read_prompts(self, regions: Regions) -> Memory:
        assert regions.boxes is not None
        alike, rows = defaultdict(list), dict[int, Any]()
        sizes, counts = regions.boxes[:, 0, 2:].int().tolist(), regions.mask.sum(1).tolist()
        for image, (size, count) in enumerate(zip(sizes, counts, strict=True)):
            alike[tuple(size), count].append(image)
        for (size, count), images in alike.items():
            read = self._read_prompt(regions.features[images, :count], size)
            rows |= dict(zip(images, zip(*read, strict=True), strict=True))
        first, position, real, *cache = zip(*(rows[n] for n in sorted(rows)), strict=True)
        longest = max(map(len, real))

        def padded(tensors: tuple[Tensor, ...], inner: tuple[int, ...]) -> Tensor:
            gaps = (longest - len(each) for each in real)
            pairs = zip(tensors, gaps, strict=True)
            return torch.stack([nn.functional.pad(n, (*inner, gap, 0)) for n, gap in pairs])

        keys = (padded(each, (0, 0)) for each in cache)
        return torch.stack(first), torch.stack(position), padded(real, ()), *keys

    def _read_prompt(self, tokens: Tensor, size: Size) -> list[Tensor]:
        """The whole model does this, as only it knows its masks and positions for a picture."""
        whole, told, cache = self.chat.whole, dict[str, Any](), DynamicCache()
        inputs = self.chat.text_inputs(self.prompt, size, len(tokens))
        inputs = {key: value.to(tokens.device) for key, value in inputs.items()}
        seen = {"pixel_values": None, "mm_encoder_outputs": {"image": self.chat.as_seen(tokens)}}

        def watch(_: nn.Module, __: Any, given: dict[str, Any], output: Any) -> None:
            told.update(positions=given.get("position_ids"), hidden=output[0][:, -1])

        with self.chat.decoder.register_forward_hook(watch, with_kwargs=True):
            whole(**inputs, **seen, cache=cache, use_cache=True, logits_to_keep=1)
        real = torch.ones_like(inputs["input_ids"], dtype=torch.bool)
        last = real.shape[1] - 1 if told["positions"] is None else told["positions"][..., -1].min()
        position = inputs["input_ids"].new_ones(len(tokens)) + last
        return [told["hidden"], position, real, *_tensors(cache)]

    def start(self, memory: Memory, width: int) -> State:
        _, position, real, *cache = memory
        return real[:, None].expand(-1, width, -1), position.new_zeros(len(real), 0), *cache

    def follow(self, state: State, parents: Tensor) -> State:
        return state[0].take_along_dim(parents[..., None], 1), *state[1:]

    def step(self, memory: Memory, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        seen, steps, *cache = state
        taken, width = steps.shape[1], tokens.shape[1]
        steps = steps.new_zeros(len(steps), taken + 1)
        if taken == 0:  # the prompt's last token stands for the start token
            return memory[0][:, None].expand(-1, width, -1).float(), (seen, steps, *cache)
        own = torch.eye(width, dtype=torch.bool, device=tokens.device)
        seen = torch.cat([seen, own.expand(len(seen), -1, -1)], -1)
        positions = (memory[1] + taken - 1)[:, None].expand(-1, width)
        hidden, cache = self._read(tokens, positions, seen, cache)
        return hidden, (seen, steps, *cache)

    def force(self, regions: Regions, captions: Forced, passes: int) -> list[Tensor]:
        first, position, real, *cache = self.encode(regions)
        images, width, steps = captions.inputs.shape
        hidden = first[:, None, None].float().repeat(1, width, steps, 1)
        # Each image's tokens stand in one row without their padding, which would cost as much.
        is_token = (torch.arange(1, steps) < captions.lengths[..., None]).flatten(1)
        if longest := int(is_token.sum(1).max()):
            order = (~is_token).byte().argsort(dim=1, stable=True)[:, :longest].to(first.device)
            caption, time = order // (steps - 1), order % (steps - 1)
            sees = (caption[..., None] == caption[:, None]) & (time[..., None] >= time[:, None])
            seen = torch.cat([real[:, None].expand(-1, longest, -1), sees], -1)
            tokens = captions.inputs[..., 1:].flatten(1).gather(1, order)
            read, _ = self._read(tokens, position[:, None] + time, seen, cache)
            hidden[torch.arange(images)[:, None], caption, time + 1] = read
        return [hidden.flatten(0, 2)[captions.positions]] * passes

    @torch.no_grad()
    def _read(
        self, tokens: Tensor, positions: Tensor, seen: Tensor, layers: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        whole, cache = self.chat.whole, DynamicCache(zip(layers[::2], layers[1::2], strict=True))
        config, least = whole.config.get_text_config(), torch.finfo(whole.dtype).min

        def mask(allowed: Tensor) -> Tensor:
            return torch.zeros_like(allowed, dtype=whole.dtype).masked_fill(~allowed, least)[
                :, None
            ]

        masks: Any = mask(seen)
        kinds, window = (
            getattr(config, "layer_types", None),
            getattr(config, "sliding_window", None),
        )
        if window and (kinds is None or "sliding_attention" in kinds):
            near = mask(seen & (seen.flip(-1).cumsum(-1).flip(-1) <= window))
            masks = {"full_attention": masks, "sliding_attention": near} if kinds else near
        output = self.chat.decoder(
            inputs_embeds=whole.get_input_embeddings()(tokens),
            position_ids=positions,
            attention_mask=masks,
            cache=cache,
            use_cache=True,
        )
        return output[0].float(), _tensors(cache)


def _tensors(cache: Any) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


class ChatCaptioner(Captioner):
    """Its parameters are its classifier's alone. The model itself lies in a folder beside them."""

    def __init__(self, chat: ChatModel, prompt: str, feature_size: int, precision: str) -> None:
        head = chat.whole.get_output_embeddings()
        vocabulary = Answers(chat.processor.tokenizer, *chat.answer_form(), head.out_features)
        own = {"feature_size": feature_size, "prompt": prompt, "precision": precision}
        StoredModel.__init__(self, vocabulary, architecture="pretrained", **own)
        self.chat, self.body = chat, ChatBody(chat, prompt)
        # A copy, so that tuning it leaves tied embeddings as they were.
        self.output = copy.deepcopy(head).float().requires_grad_(True)

    def asked(self, prompt: str) -> Self:
        """The same model, with another prompt."""
        other = copy.copy(self)
        other._modules = {**self._modules, "body": ChatBody(self.chat, prompt)}
        other.settings = self.settings | {"prompt": prompt}
        return other

    def save(self, folder: Path, features: dict[str, Any]) -> None:
        self.save_with(self.classifier, folder, features)

    @torch.no_grad()
    def save_with(self, classifier: Classifier, folder: Path, features: dict[str, Any]) -> None:
        """Plain `transformers` finds the whole model there, untied and with this classifier."""
        write_tensors(folder / "weights.safetensors", self.kind, self.state_dict())
        described = {"settings": self.settings, "features": features}
        write_document(folder / "model.json", self.kind, described)
        whole, before = self.chat.whole, self.chat.whole.generation_config
        untie(whole, whole.get_output_embeddings(), classifier)
        # Its own settings may sample, or punish repeats, which no row of ours did.
        tokens = {f"{n}_token_id": getattr(before, f"{n}_token_id") for n in ("bos", "eos", "pad")}
        whole.generation_config = GenerationConfig(**tokens)
        save_model(whole, folder / FOLDER)
        self.chat.processor.save_pretrained(folder / FOLDER)

    @classmethod
    def beside(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        precision = settings["precision"]
        chat = ChatModel(chat_hub(str(folder / FOLDER)), working_dtype(device, precision))
        chat.whole.to(device)
        model = cls(chat, settings["prompt"], settings["feature_size"], precision)
        model.load_state_dict(read_tensors(folder / "weights.safetensors", cls.kind)[0])
        return model.to(device).eval()


@torch.no_grad()
def verify(chat: ChatModel) -> None:
    """Refuse a model whose own logits are not ours. That is how we can take any family."""
    whole, config = chat.whole, chat.whole.config.get_text_config()
    noise = np.random.default_rng(0).integers(256, size=(3, 4, 3), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((96, 64))
    inputs = {k: v.to(whole.device) for k, v in chat.inputs("What is it?", [picture]).items()}
    tokens = chat.image_tokens(inputs)[None].float()
    size = tokens.new_tensor([0, 0, *picture.size]).expand(1, tokens.shape[1], 4)
    model = ChatCaptioner(chat, "What is it?", tokens.shape[-1], "auto")
    inputs["pixel_values"] = inputs["pixel_values"].to(whole.dtype)
    theirs = whole.generate(
        **inputs,
        do_sample=False,
        num_beams=1,
        max_new_tokens=3,
        min_new_tokens=3,
        output_logits=True,
        return_dict_in_generate=True,
    )
    try:
        memory = model.body.encode(Regions(tokens, size[..., 0] == 0, size))
        state, said, errors = model.body.start(memory, 2), theirs.sequences[:, -4:], []
        for step, logits in enumerate(theirs.logits):
            hidden, state = model.body.step(memory, state, said[:, step, None].expand(1, 2))
            errors.append((model.classifier(hidden)[:, 1] - logits).norm() / logits.norm())
        if max(errors) < (1e-3 if whole.dtype == torch.float32 else 0.1):
            return
        cause = "its logits are not its last layer's, or its attention takes no mask of ours"
    except (TypeError, ValueError, AttributeError, RuntimeError, IndexError) as error:
        cause = f"it does not run on stored image tokens and a plain cache ({error})"
    if getattr(config, "final_logit_softcapping", None):
        cause = "it caps its logits (final_logit_softcapping), so two classifiers cannot be mixed"
    raise chat.hub.unusable(f"the switch does not fit '{whole.config.model_type}': {cause}")
