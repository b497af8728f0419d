"""VSE++ (Faghri et al. 2018), the retriever with which Honda et al. measure R@K."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from capswitch.core import locks
from capswitch.core.errors import CapswitchError
from capswitch.data.images import open_image
from capswitch.metrics.embedding_cache import EmbeddingCache, picture_key
from capswitch.metrics.nltk_tokens import nltk_tokenize
from capswitch.metrics.retrieval import Vectors
from capswitch.metrics.vsepp_files import (
    END,
    START,
    STEM,
    UNKNOWN,
    Block,
    Convolution,
    VseFiles,
    resnet_blocks,
)
from capswitch.models.foreign.torch_file import StoredTensor

Weights = Mapping[str, StoredTensor]
_SHORTER_SIDE = 256
_CROP = 224
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
_BATCH_NORM_EPSILON = 1e-5
_CAPTIONS_PER_BATCH = 256


def read_pixels(path: Path) -> Tensor:
    """Return the picture's centre, [224, 224, 3], as torchvision resizes and crops it."""
    image = open_image(path, upright=False)  # the authors' code ignores EXIF
    width, height = (_SHORTER_SIDE * side // min(image.size) for side in image.size)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    left, top = round((width - _CROP) / 2), round((height - _CROP) / 2)
    pixels = np.asarray(image.crop((left, top, left + _CROP, top + _CROP)), np.float32) / 255
    return torch.from_numpy((pixels - _IMAGENET_MEAN) / _IMAGENET_STD)


def _load(layer: nn.Module, name: str, weights: Weights) -> None:
    """Fill the layer with the weights under this name."""
    stored = {key: weights[f"{name}.{key}"].read() for key in layer.state_dict()}
    layer.load_state_dict({key: torch.from_numpy(values) for key, values in stored.items()})


def _folded(layer: Convolution, weights: Weights) -> nn.Conv2d:
    """Return one convolution that does the work of this one and of its batch norm."""
    gain, bias, mean, variance = (
        torch.from_numpy(weights[f"{layer.norm}.{part}"].read())
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / (variance + _BATCH_NORM_EPSILON).sqrt()
    kernel = torch.from_numpy(weights[f"{layer.name}.weight"].read())
    padding = layer.kernel // 2
    conv = nn.Conv2d(layer.inputs, layer.outputs, layer.kernel, layer.stride, padding)
    conv.weight = nn.Parameter(kernel * scale[:, None, None, None])
    conv.bias = nn.Parameter(bias - mean * scale)
    return conv


class _Residual(nn.Module):
    def __init__(self, block: Block, weights: Weights) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for convolution in block.convolutions:
            layers += [_folded(convolution, weights), nn.ReLU(inplace=True)]
        self.branch = nn.Sequential(*layers[:-1])  # the last ReLU follows the sum
        self.shortcut = _folded(block.shortcut, weights) if block.shortcut else nn.Identity()

    def forward(self, grid: Tensor) -> Tensor:
        summed: Tensor = self.branch(grid).add_(self.shortcut(grid))
        return summed.relu_()


class _ImageEncoder(nn.Module):
    """A ResNet's pooled features, at unit length, and then a linear layer."""

    def __init__(self, files: VseFiles) -> None:
        super().__init__()
        self.resnet = nn.Sequential(
            _folded(STEM, files.weights),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, stride=2, padding=1),
            *(_Residual(block, files.weights) for block in resnet_blocks(files.cnn_type)),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.fc = nn.Linear(files.weights["fc.weight"].shape[1], files.embed_size)
        _load(self.fc, "fc", files.weights)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return [images, embed_size] for pixels [images, height, width, 3]."""
        features = self.resnet(pixels.permute(0, 3, 1, 2)).mean((2, 3))
        vectors: Tensor = self.fc(F.normalize(features))
        return vectors


class _TextEncoder(nn.Module):
    """The last state of a GRU over the words."""

    def __init__(self, files: VseFiles) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(files.word_ids), files.word_dim)
        self.rnn = nn.GRU(files.word_dim, files.embed_size, files.num_layers)
        _load(self.embed, "embed", files.weights)
        _load(self.rnn, "rnn", files.weights)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Return [captions, embed_size] for padded tokens [steps, captions]."""
        packed = pack_padded_sequence(self.embed(tokens), lengths, enforce_sorted=False)
        last_states: Tensor = self.rnn(packed)[1]  # [layers, captions, embed_size]
        return last_states[-1]


class VsePlusPlus:
    """An `ImageTextModel` in float32. Each picture is embedded once, and kept in the cache."""

    def __init__(self, files: VseFiles, device: torch.device, cache: EmbeddingCache) -> None:
        self.files = files
        self.device = device
        self.cache = cache

    def embed_images(self, ids: Sequence[str], paths: Sequence[Path | None]) -> Vectors:
        """Return a unit vector for each file, from the cache where it can."""
        files = [path for path in paths if path]
        if len(files) < len(paths):
            absent = [image for image, path in zip(ids, paths, strict=True) if not path]
            raise CapswitchError(
                f"VSE++ ranks all pictures of a split, and {len(absent):,} of {len(paths):,} are "
                f"missing or broken, such as that of {absent[0]}. Put them in data.images."
            )
        keys = [picture_key(file) for file in files]
        with self._one_job_at_a_time():
            by_key = dict(zip(keys, files, strict=True))
            vectors = self.cache.get(by_key, self._encode_images, "VSE++")
        return torch.stack([vectors[key] for key in keys]).numpy()

    def embed_captions(self, captions: Sequence[str]) -> Vectors:
        """Return a unit vector for each caption."""
        vectors = []
        for start in range(0, len(captions), _CAPTIONS_PER_BATCH):
            rows = [self._tokens(text) for text in captions[start : start + _CAPTIONS_PER_BATCH]]
            lengths = torch.tensor([len(row) for row in rows])
            vectors.append(self._run(self._text_encoder, pad_sequence(rows), lengths))
        return torch.cat(vectors).numpy()

    @cached_property
    def _image_encoder(self) -> nn.Module:
        return _ImageEncoder(self.files).to(self.device)

    @cached_property
    def _text_encoder(self) -> nn.Module:
        return _TextEncoder(self.files).to(self.device)

    def _encode_images(self, files: Sequence[Path]) -> Tensor:
        return self._run(self._image_encoder, torch.stack([read_pixels(file) for file in files]))

    def _tokens(self, caption: str) -> Tensor:
        word_ids = self.files.word_ids
        words = [START, *nltk_tokenize(caption), END]
        return torch.tensor([word_ids.get(word, word_ids[UNKNOWN]) for word in words])

    @torch.no_grad()
    def _run(self, encoder: nn.Module, batch: Tensor, *others: Tensor) -> Tensor:
        """Return the encoder's unit vectors for a batch, on the CPU."""
        # By default, cuDNN would round float32 to TF32's 10 bits.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            vectors = F.normalize(encoder(batch.to(self.device), *others)).cpu()
        if not vectors.isfinite().all():  # NaN would rank every image first
            raise CapswitchError("The VSE++ checkpoint gives NaN. Copy it again, or give another.")
        return vectors.abs() if self.files.use_abs else vectors

    @contextmanager
    def _one_job_at_a_time(self) -> Iterator[None]:
        """Wait for any job that is filling the cache, since it most likely has these pictures."""
        with ExitStack() as held:
            with suppress(OSError):  # a cache that cannot be written must not stop the scoring
                if self.cache.folder and (
                    lock := locks.acquire(self.cache.folder / "lock", wait=True)
                ):
                    held.enter_context(lock)
            yield
