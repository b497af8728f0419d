"""A CLIP-like model. Each image and each distinct caption is embedded once, and kept."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from capswitch.core.cpu_tuning.frozen import finish_last_position_only
from capswitch.core.devices import choose_device, mixed_precision
from capswitch.data.images import open_image
from capswitch.metrics.embedding_cache import EmbeddingCache, key_of, picture_key
from capswitch.metrics.evaluation import Evaluation
from capswitch.metrics.pretrained import Pretrained
from capswitch.metrics.retrieval import Vectors, normalize


class PretrainedImageText(Pretrained):
    """An `ImageTextModel` from Hugging Face, such as CLIP or SigLIP, which `setting` names.

    With the precision `auto`, it runs in bfloat16 where the hardware has that. With `float16`, it
    runs as OpenAI's CLIP does: in float16 on CUDA, and in float32 elsewhere.
    """

    def __init__(self, evaluation: Evaluation, setting: str, *, float16: bool = False) -> None:
        super().__init__(evaluation, setting)
        if not hasattr(self.config, "text_config") or not hasattr(self.config, "vision_config"):
            raise self.unusable("it is no image-text model, as CLIP and SigLIP are")
        self.device = choose_device(evaluation.device)
        self.precision = evaluation.precision
        self.float16 = float16
        self.device_type = "cuda" if self.device.type == "cuda" else "cpu"
        with self._autocast():
            if torch.is_autocast_enabled(self.device_type):
                self.label += ",float16" if float16 else ",bfloat16"
        self.cache = EmbeddingCache.for_model(evaluation.cache, self.label)

    def embed_images(self, ids: Sequence[str], paths: Sequence[Path | None]) -> Vectors:
        """Return a unit vector for each file, from the cache where it can."""
        files = [path for path in paths if path]
        keys = [picture_key(file, b"image") for file in files]
        by_key = dict(zip(keys, files, strict=True))
        vectors = self.cache.get(by_key, self._encode_images, "images")
        return normalize(torch.stack([vectors[key] for key in keys]))

    def embed_captions(self, captions: Sequence[str]) -> Vectors:
        """Return a unit vector for each caption, from the cache where it can."""
        keys = [key_of(b"text" + caption.encode()) for caption in captions]
        by_key = dict(zip(keys, captions, strict=True))
        vectors = self.cache.get(by_key, self._encode_captions, "captions")
        return normalize(torch.stack([vectors[key] for key in keys]))

    @cached_property
    def _loaded(self) -> tuple[Any, Any, Any]:
        """The model, its image processor and its tokenizer, loaded at the first cache miss."""
        # Pillow's resizing is what the published scores used, with or without torchvision here.
        processor = self.hub.load(AutoImageProcessor, backend="pil")
        model = self.load_model(self.device)
        if not hasattr(model, "get_text_features"):
            raise self.unusable("it cannot embed a text alone, as CLIP and SigLIP can")
        if self.config.model_type == "siglip":
            finish_last_position_only(model.text_model.encoder.layers[-1])
        return model, processor, self.hub.load(AutoTokenizer)

    def _encode_images(self, files: Sequence[Path]) -> Tensor:
        model, processor, _ = self._loaded
        inputs = processor([open_image(file) for file in files], return_tensors="pt")
        return self._pooled_output(model.get_image_features, inputs)

    def _encode_captions(self, captions: Sequence[str]) -> Tensor:
        model, _, tokenizer = self._loaded
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        is_siglip = self.config.model_type.startswith("siglip")
        inputs = tokenizer(
            [caption.lower() for caption in captions] if is_siglip else list(captions),
            padding="max_length" if is_siglip else "longest",
            truncation=True,
            max_length=self.config.text_config.max_position_embeddings,
            return_attention_mask=not is_siglip,
            return_tensors="pt",
        )
        return self._pooled_output(model.get_text_features, inputs)

    def _pooled_output(self, forward: Any, inputs: Any) -> Tensor:
        """Return the vectors of a batch, in float32 on the CPU."""
        with torch.no_grad(), self._autocast():
            vectors: Tensor = forward(**inputs.to(self.device)).pooler_output
        return vectors.float().cpu()

    def _autocast(self) -> Any:
        if self.float16:
            enabled = self.precision == "auto" and self.device_type == "cuda"
            return torch.autocast(self.device_type, torch.float16, enabled=enabled)
        return mixed_precision(self.device, self.precision, cpu_too=True)
