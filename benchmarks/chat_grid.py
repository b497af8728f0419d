"""A chat model's grid, beside plain fine-tuning of its last layer with `transformers`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close
from transformers import AutoModelForImageTextToText

from capswitch.api.inputs import chat_tokens
from capswitch.data.batches import Batch, ForcedCaptions, Sentences
from capswitch.data.chat import ChatModel, chat_hub
from capswitch.models.foreign.chat import ChatCaptioner
from capswitch.switch.finetune import Grid

from timing import Work

_PROMPT = "Describe this image in one short sentence."
_CAPTIONS = (
    "a brown dog runs across the wet grass with a stick",
    "the dog is carrying a branch through a park",
    "a large dog with a red collar plays outside on a cloudy day",
    "a dog fetches a stick",
    "a muddy dog is running towards the camera in a green field",
)


class SeparateRun:
    """Each caption is an example with its picture, and the whole model reads it in each run."""

    def __init__(self, model: Any, frozen: nn.Module, cell: Any) -> None:
        self.model, self.frozen, self.beta_prime = model, frozen, getattr(cell, "beta_prime", None)
        self.head = copy.deepcopy(frozen).requires_grad_(True)
        self.optimiser = torch.optim.Adam(self.head.parameters(), cell.lr)

    def step(self, inputs: Mapping[str, Any], labels: torch.Tensor) -> None:
        self.model.set_output_embeddings(self.head)
        is_weighted = self.beta_prime is not None
        output = self.model(**inputs, use_cache=False, output_hidden_states=is_weighted)
        logits = output.logits
        if is_weighted:
            logits = logits.add(self.frozen(output.hidden_states[-1]), alpha=self.beta_prime)
        self.optimiser.zero_grad()
        nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:]).backward()
        nn.utils.clip_grad_value_(self.head.parameters(), 0.1)
        self.optimiser.step()


def _examples(chat: ChatModel, picture: Image.Image, end: int) -> tuple[Any, torch.Tensor]:
    """Prepared beforehand, as a data loader would. Only an answer and its end have labels."""
    texts = [chat.text(_PROMPT, f"{each.capitalize()}.") for each in _CAPTIONS]
    how = {"padding": True, "padding_side": "right", "add_special_tokens": False}
    inputs = chat.processor(text=texts, images=[[picture]] * 5, return_tensors="pt", **how)
    labels = inputs["input_ids"].clone()
    labels[:, : chat.inputs(_PROMPT, [picture])["input_ids"].shape[1]] = -100
    is_end = (labels == end).long()
    labels[is_end.cumsum(1) > is_end] = -100
    return inputs.to(chat.model.device), labels.to(chat.model.device)


def grid_vlm(
    place: str, image_size: int | None, cells: Mapping[str, Any], device: torch.device
) -> tuple[Work, Work]:
    """Our side includes the vision half and the hidden states, which a second grid would not."""
    chat = ChatModel(chat_hub(place), torch.float32, image_size)
    chat.model.to(device)
    picture = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype="u1")
    )
    model = ChatCaptioner(chat, _PROMPT, 0, "float32")
    words, grid = model.vocabulary, Grid(model, cells, precision="float32")
    encoded = [[*words.encode(each), words.end] for each in _CAPTIONS]
    captions = ForcedCaptions.of(Sentences.pad([encoded]), words.start, device)
    plain = chat.hub.model(AutoModelForImageTextToText, torch.float32)
    plain.to(device).eval().requires_grad_(False)
    frozen = plain.get_output_embeddings()
    runs = {name: SeparateRun(plain, frozen, cell) for name, cell in cells.items()}
    inputs, labels = _examples(chat, picture, words.end)

    def ours() -> None:
        grid.take_step(Batch(0, [0], [[0, 1, 2, 3, 4]], chat_tokens(chat, [picture]), captions))

    def separately() -> None:
        for run in runs.values():
            run.step(inputs, labels)

    ours()
    for name in (min(cells), max(cells)):  # both take the same step
        runs[name].step(inputs, labels)
        moment = runs[name].optimiser.state[runs[name].head.weight]["exp_avg"]
        assert_close(grid.optimisers[name].exp_avg[0], moment, atol=1e-4, rtol=1e-3)
    return separately, ours
