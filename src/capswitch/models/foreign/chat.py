"""A chat model as a captioner: its frozen language half, and a classifier of our own."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import GenerationConfig

from capswitch.core.chat_budget import BATCH_BYTES, BYTES_FOR_LOGIT
from capswitch.core.errors import CapswitchError
from capswitch.core.files import write_document
from capswitch.core.tensor_files import read_tensors, write_tensors
from capswitch.data.batches import Regions, Split
from capswitch.data.chat import ChatModel, ChatTemplate, chat_hub, working_dtype
from capswitch.data.hub import save_model
from capswitch.data.subwords import Answers
from capswitch.models.captioner import Captioner
from capswitch.models.classifier import Classifier
from capswitch.models.foreign.chat_body import ChatBody
from capswitch.models.foreign.chat_cache import SPARE_STEPS
from capswitch.models.foreign.hugging_face import set_untied_head
from capswitch.models.stored import StoredModel

FOLDER = "transformers"
_LARGE_PICTURE = (3000, 3000)
_GPU_SHARE = 1 / 3  # of the memory that the weights leave, for a batch of unseen pictures
_TRIAL_PROMPT = "What is it?"
_TRIAL_STEPS = 3


class ChatCaptioner(Captioner):
    """Its parameters are its classifier's alone. The model itself lies in a folder beside them.

    The classifier has the model's precision, so that it computes what an exported model does.
    """

    def __init__(self, chat: ChatModel, prompt: str, feature_size: int, precision: str) -> None:
        head = chat.model.get_output_embeddings()
        vocabulary = _answers(chat, chat.model.generation_config, head.out_features)
        settings = {"feature_size": feature_size, "prompt": prompt, "precision": precision}
        # Not Captioner's constructor, which would build a new body.
        StoredModel.__init__(self, vocabulary, architecture="pretrained", **settings)
        self.chat = chat
        self.body: ChatBody = ChatBody(chat, prompt)
        weights = head.state_dict()
        if head.weight is chat.model.get_input_embeddings().weight:
            weights["weight"] = head.weight.clone()  # tuning must leave the embeddings as they are
        self.output = _linear_layer(weights)

    def _with_module(self, name: str, module: nn.Module) -> Self:
        other = copy.copy(self)
        other._modules = {**self._modules, name: module}
        return other

    def with_prompt(self, prompt: str) -> Self:
        """Return the same model with another prompt. No weight is copied."""
        other = self._with_module("body", ChatBody(self.chat, prompt))
        other.settings = self.settings | {"prompt": prompt}
        return other

    def with_head_from(self, folder: Path) -> Self:
        """Return the captioner in another folder of the same study. It shares this one's body."""
        weights = _read_head(folder, self.chat.model.dtype)
        return self._with_module("output", _linear_layer(weights).to(self.chat.model.device))

    def interpolated(self, weights: Mapping[str, Tensor], share: float) -> Self:
        mixed = {
            key: tensor.lerp(weights[f"output.{key}"].to(tensor), share)
            for key, tensor in self.output.state_dict().items()
        }
        return self._with_module("output", _linear_layer(mixed))

    def images_at_once(
        self, limit: int, split: Split, width: int, max_steps: int, *, trains: bool = False
    ) -> int:
        prompt = self.chat.processor.tokenizer.encode(self.chat.text(self.body.prompt))
        image_tokens = max(rows.stop - rows.start for rows in split.store.rows.values())
        needed = self._bytes_for_image(len(prompt) + image_tokens, width, max_steps, trains)
        return max(1, min(limit, int(BATCH_BYTES // needed)))

    def pictures_at_once(self, limit: int, width: int, max_steps: int) -> int:
        """Return `images_at_once` for pictures that are yet unseen, and so may be large.

        A large GPU takes more. Its size decides, and not what is free, so that a run repeats.
        """
        inputs = self.chat.inputs(self.body.prompt, [Image.new("RGB", _LARGE_PICTURE)])
        needed = self._bytes_for_image(inputs["input_ids"].shape[1], width, max_steps, trains=False)
        model, budget = self.chat.model, BATCH_BYTES
        if model.device.type == "cuda":
            total = torch.cuda.get_device_properties(model.device).total_memory
            budget = max(budget, _GPU_SHARE * (total - model.get_memory_footprint()))
        on_host = sum(tensor.nbytes for tensor in inputs.values())  # while it waits for its turn
        return max(1, min(limit, int(budget // needed), int(BATCH_BYTES // on_host)))

    def _bytes_for_image(self, prompt_tokens: int, width: int, steps: int, trains: bool) -> int:
        in_body = self.body.bytes_for_image(prompt_tokens, width * (steps + SPARE_STEPS))
        logit_rows = width * steps if trains else width
        return in_body + logit_rows * len(self.vocabulary) * BYTES_FOR_LOGIT

    def round_head(self) -> None:
        """Give the classifier the model's precision. Former versions stored it in float32."""
        self.output.to(self.chat.model.dtype)
        self._lend_head()

    def _lend_head(self) -> None:
        """Let the model's own last layer share our weight if it can, which frees a copy."""
        if self.output.weight.dtype == self.chat.model.dtype:
            head = self.chat.model.get_output_embeddings()
            head.weight = nn.Parameter(self.output.weight.detach(), requires_grad=False)

    def save(self, folder: Path, features: dict[str, Any]) -> None:
        self.save_with(self.classifier, folder, features)

    @torch.no_grad()
    def save_with(self, classifier: Classifier, folder: Path, features: dict[str, Any]) -> None:
        """Save the captioner, and beside it the model with this classifier for `transformers`."""
        write_tensors(folder / "weights.safetensors", self.kind, self.state_dict())
        description = {"settings": self.settings, "features": features}
        write_document(folder / "model.json", self.kind, description)
        model = self.chat.model
        head = model.get_output_embeddings()
        if head.bias is not None:  # ours may share its memory, and must stay as it is
            head.bias = nn.Parameter(head.bias.clone())
        set_untied_head(model, head, classifier)
        # Its own settings may sample, or punish repeats, which none of our results did.
        model.generation_config = GenerationConfig(
            bos_token_id=model.generation_config.bos_token_id,
            eos_token_id=model.generation_config.eos_token_id,
            pad_token_id=model.generation_config.pad_token_id,
        )
        save_model(model, folder / FOLDER)
        self.chat.processor.save_pretrained(folder / FOLDER)
        self._lend_head()

    @classmethod
    def load_from(cls, folder: Path, settings: dict[str, Any], device: torch.device) -> Self:
        """Load what `save` wrote. `settings` are those in the folder's model.json.

        A classifier that was stored in float32 stays so, and gives the captions that it gave.
        """
        precision = settings["precision"]
        chat = ChatModel(chat_hub(str(folder / FOLDER)), working_dtype(device, precision))
        chat.model.to(device)
        model = cls(chat, settings["prompt"], settings["feature_size"], precision)
        output = _linear_layer(_read_head(folder))
        if output.weight.shape != model.output.weight.shape:
            raise CapswitchError(
                f"The weights in {folder} do not fit its {FOLDER}/. Restore the folder whole."
            )
        model.output = output.to(device, torch.promote_types(output.weight.dtype, chat.model.dtype))
        model._lend_head()
        return model.eval()


class ChatHead(Captioner):
    """A chat model's classifier and vocabulary alone: enough to fine-tune on stored states."""

    def __init__(self, vocabulary: Answers, output: nn.Linear) -> None:
        StoredModel.__init__(self, vocabulary)
        self.output = output

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        output = _linear_layer(_read_head(folder, torch.float32))
        hub = chat_hub(str(folder / FOLDER))
        vocabulary = _answers(ChatTemplate(hub), hub.load(GenerationConfig), output.out_features)
        return cls(vocabulary, output).to(device).eval()


def _answers(template: ChatTemplate, generation_config: Any, size: int) -> Answers:
    prefix, end_tokens = template.answer_format(generation_config)
    return Answers(template.processor.tokenizer, prefix, end_tokens, size)


def _read_head(folder: Path, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    """Return the folder's classifier: its 'weight', and its 'bias' if it has one."""
    weights, _ = read_tensors(folder / "weights.safetensors", Captioner.kind, dtype)
    return {key.removeprefix("output."): tensor for key, tensor in weights.items()}


def _linear_layer(weights: Mapping[str, Tensor]) -> nn.Linear:
    """Return a trainable layer on these very tensors."""
    out_features, in_features = weights["weight"].shape
    layer = nn.Linear(in_features, out_features, bias="bias" in weights, device="meta")
    layer.load_state_dict(weights, assign=True)
    return layer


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
    # Beside a larger picture, its prompt may be padded, which must not matter.
    images = [chat.features("", each) for each in (picture, picture.resize((192, 192)))]
    features = [image.features for image in images]
    regions = Regions.pad(features, model.device, [image.boxes for image in images])
    captioner = ChatCaptioner(chat, _TRIAL_PROMPT, regions.features.shape[-1], "auto")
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
        if _logit_error(captioner, regions, generated) < tolerance:
            return
        cause = "its logits are not its last layer's, or its attention takes no mask of ours"
    except (TypeError, ValueError, AttributeError, RuntimeError, IndexError) as error:
        cause = f"it does not run on stored image tokens and a plain cache ({error})"
    if getattr(model.config.get_text_config(), "final_logit_softcapping", None):
        cause = "it caps its logits (final_logit_softcapping), so two classifiers cannot be mixed"
    raise chat.hub.unusable(f"the switch does not fit '{model.config.model_type}': {cause}")


def _logit_error(captioner: ChatCaptioner, regions: Regions, generated: Any) -> float:
    """Return the largest relative error of the first image's logits, over `generated`'s steps."""
    width = 2  # the second beam is right only if the mask hides the first from it
    memory = captioner.body.encode(regions)
    state = captioner.body.start(memory, width)
    input_ids = generated.sequences[:, -_TRIAL_STEPS - 1 :]
    errors = []
    for step, expected in enumerate(generated.logits):
        tokens = input_ids[:, step, None].expand(len(regions.mask), width)
        hidden, state = captioner.body.step(memory, state, tokens)
        logits = captioner.classifier(hidden)[:1, 1]
        errors.append(float((logits - expected).norm() / expected.norm()))
    return max(errors)
