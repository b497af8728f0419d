"""A chat model as a captioner: its frozen language half, and a classifier of our own."""

import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from transformers import GenerationConfig

from capswitch.core.files import write_document
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.batches import Regions
from capswitch.data.chat import ChatModel, chat_hub, working_dtype
from capswitch.data.hub import save_model
from capswitch.data.subwords import Answers
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.chat_body import ChatBody
from capswitch.models.foreign.hugging_face import set_untied_head
from capswitch.models.stored import StoredModel

FOLDER = "transformers"
_TRIAL_PROMPT = "What is it?"
_TRIAL_STEPS = 3


class ChatCaptioner(Captioner):
    """Its parameters are its classifier's alone. The model itself lies in a folder beside them."""

    def __init__(self, chat: ChatModel, prompt: str, feature_size: int, precision: str) -> None:
        head = chat.model.get_output_embeddings()
        prefix, end_tokens = chat.answer_format()
        vocabulary = Answers(chat.processor.tokenizer, prefix, end_tokens, head.out_features)
        settings = {"feature_size": feature_size, "prompt": prompt, "precision": precision}
        # Not Captioner's constructor, which would build a new body.
        StoredModel.__init__(self, vocabulary, architecture="pretrained", **settings)
        self.chat = chat
        self.body = ChatBody(chat, prompt)
        # A copy, so that tuning it leaves tied embeddings as they were.
        self.output = copy.deepcopy(head).float().requires_grad_(True)

    def with_prompt(self, prompt: str) -> Self:
        """Return the same model with another prompt. No weight is copied."""
        other = copy.copy(self)
        other._modules = {**self._modules, "body": ChatBody(self.chat, prompt)}
        other.settings = self.settings | {"prompt": prompt}
        return other

    def save(self, folder: Path, features: dict[str, Any]) -> None:
        self.save_with(self.classifier, folder, features)

    @torch.no_grad()
    def save_with(self, classifier: Classifier, folder: Path, features: dict[str, Any]) -> None:
        """Save the captioner, and beside it the model with this classifier for `transformers`."""
        write_tensors(folder / "weights.safetensors", self.kind, self.state_dict())
        description = {"settings": self.settings, "features": features}
        write_document(folder / "model.json", self.kind, description)
        model = self.chat.model
        set_untied_head(model, model.get_output_embeddings(), classifier)
        # Its own settings may sample, or punish repeats, which none of our results did.
        model.generation_config = GenerationConfig(
            bos_token_id=model.generation_config.bos_token_id,
            eos_token_id=model.generation_config.eos_token_id,
            pad_token_id=model.generation_config.pad_token_id,
        )
        save_model(model, folder / FOLDER)
        self.chat.processor.save_pretrained(folder / FOLDER)

    @classmethod
    def load_from(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        """Load what `save` wrote. `settings` are those in the folder's model.json."""
        precision = settings["precision"]
        chat = ChatModel(chat_hub(str(folder / FOLDER)), working_dtype(device, precision))
        chat.model.to(device)
        model = cls(chat, settings["prompt"], settings["feature_size"], precision)
        model.load_state_dict(read_tensors(folder / "weights.safetensors", cls.kind)[0])
        return model.to(device).eval()


@torch.no_grad()
def verify(chat: ChatModel) -> None:
    """Raise unless `ChatBody` gives the logits of the model's `generate`, on a trial picture.

    With this check we can take any family of models, and need no list of those that work.
    """
    model = chat.model
    noise = np.random.default_rng(0).integers(256, size=(3, 4, 3), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((96, 64))
    inputs = chat.inputs(_TRIAL_PROMPT, [picture])
    inputs = {key: value.to(model.device) for key, value in inputs.items()}
    image_tokens = chat.image_tokens(inputs)[None].float()
    boxes = image_tokens.new_tensor([0, 0, *picture.size]).expand(1, image_tokens.shape[1], 4)
    mask = torch.ones_like(boxes[..., 0], dtype=torch.bool)
    captioner = ChatCaptioner(chat, _TRIAL_PROMPT, image_tokens.shape[-1], "auto")
    inputs["pixel_values"] = inputs["pixel_values"].to(model.dtype)
    generated = model.generate(
        **inputs,
        do_sample=False,
        num_beams=1,
        max_new_tokens=_TRIAL_STEPS,
        min_new_tokens=_TRIAL_STEPS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
    try:
        if _logit_error(captioner, Regions(image_tokens, mask, boxes), generated) < tolerance:
            return
        cause = "its logits are not its last layer's, or its attention takes no mask of ours"
    except (TypeError, ValueError, AttributeError, RuntimeError, IndexError) as error:
        cause = f"it does not run on stored image tokens and a plain cache ({error})"
    if getattr(model.config.get_text_config(), "final_logit_softcapping", None):
        cause = "it caps its logits (final_logit_softcapping), so two classifiers cannot be mixed"
    raise chat.hub.unusable(f"the switch does not fit '{model.config.model_type}': {cause}")


def _logit_error(captioner: ChatCaptioner, regions: Regions, generated: Any) -> float:
    """Return the largest relative error of our logits, over the steps of a `generate` output."""
    width = 2  # the second beam is right only if the mask hides the first from it
    memory = captioner.body.encode(regions)
    state = captioner.body.start(memory, width)
    input_ids = generated.sequences[:, -_TRIAL_STEPS - 1 :]
    errors = []
    for step, expected in enumerate(generated.logits):
        tokens = input_ids[:, step, None].expand(1, width)
        hidden, state = captioner.body.step(memory, state, tokens)
        logits = captioner.classifier(hidden)[:, 1]
        errors.append(float((logits - expected).norm() / expected.norm()))
    return max(errors)
