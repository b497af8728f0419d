"""How much memory a chat model needs, from its small files alone, and whether it fits here."""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from capswitch.config.base_model import read_config, read_model_file
from capswitch.core.chat_budget import BATCH_BYTES, SPARE_HEADS
from capswitch.core.errors import CapswitchError
from capswitch.core.machine import gpu_count, output_of
from capswitch.data.hub_files import cached_file

_INDEX = "model.safetensors.index.json"
_WEIGHTS = "model.safetensors"
_USUAL_CELLS, _USUAL_VARIANTS = 12, 20  # the default grid's, which may not fill the budget
_FIRST_WITH_BFLOAT16 = 8.0  # NVIDIA's compute capability


class ChatSize(NamedTuple):
    """A chat model's numbers of values, and the bytes of each in its checkpoint."""

    weights: int
    head: int
    stored_bytes: int

    @classmethod
    def of(cls, place: str) -> "ChatSize":
        config = read_config(place)
        text = config | (config.get("text_config") or {})
        dtype = config.get("dtype") or config.get("torch_dtype") or text.get("torch_dtype")
        stored_bytes = 4 if dtype == "float32" else 2
        # LLaVA's file leaves out what equals Llama's defaults.
        head = text.get("vocab_size", 32_000) * text.get("hidden_size", 4096)
        return cls(_checkpoint_bytes(place) // stored_bytes, head, stored_bytes)

    def peak_bytes(self, classifier_gigabytes: float, *, in_float32: bool) -> float:
        """Return the most that any stage holds on its device."""
        value_bytes = 4 if in_float32 else self.stored_bytes
        budget = classifier_gigabytes * 1e9
        heads = max(SPARE_HEADS, min(budget // (self.head * value_bytes), _USUAL_VARIANTS))
        decoding = (self.weights + heads * self.head) * value_bytes
        # In float32, each cell has weights and two moments. All share a gradient and a frozen head.
        cells = max(1, min(budget // (3 * self.head * 4), _USUAL_CELLS))
        finetuning = (3 * cells + 2) * self.head * 4
        batch = min(BATCH_BYTES, self.weights * value_bytes)  # a small model does not fill it
        return max(decoding, finetuning) + batch


class _Memory(NamedTuple):
    total_bytes: int
    has_bfloat16: bool
    name: str


def require_memory(place: str, device: str, precision: str, classifier_gigabytes: float) -> None:
    """Refuse a model that does not fit each device that a job may get."""
    size = ChatSize.of(place)
    peak_bytes = partial(size.peak_bytes, classifier_gigabytes)
    has_own_memory = gpu_count(device) and sys.platform != "darwin"  # Apple's GPUs use the host's
    for memory in _visible_gpus() if has_own_memory else [_host_memory()]:
        in_float32 = precision != "auto" or not memory.has_bfloat16
        needed = peak_bytes(in_float32=in_float32)
        if needed <= memory.total_bytes:
            continue
        remedy = "Choose a smaller model, or a larger machine."
        if memory.has_bfloat16 and peak_bytes(in_float32=False) <= memory.total_bytes:
            remedy = "Set precision to auto."
        elif size.peak_bytes(0, in_float32=in_float32) <= memory.total_bytes:
            remedy = "Lower classifier_gigabytes."
        elif memory.name.startswith("GPU"):
            remedy = "Choose a smaller model, or name only larger GPUs in CUDA_VISIBLE_DEVICES."
        bits = 32 if in_float32 else 8 * size.stored_bytes
        raise CapswitchError(
            f"base: '{place}' needs {needed / 1e9:.1f} GB in {bits} bits, with its classifiers and "
            f"a batch, and {memory.name} has {memory.total_bytes / 1e9:.1f} GB. {remedy}"
        )


def _checkpoint_bytes(place: str) -> int:
    """Return the size of the model's weights, or 0 if that cannot be found."""
    is_folder = Path(place).is_dir()
    index, weights = (
        Path(place, name) if is_folder else cached_file(place, name) for name in (_INDEX, _WEIGHTS)
    )
    if weights and weights.is_file():
        return weights.stat().st_size
    if index is None:
        import huggingface_hub as hub

        # The hub passes on whatever its transport raises.
        with suppress(Exception):
            index = Path(hub.hf_hub_download(place, _INDEX, etag_timeout=10))
        if index is None:
            with suppress(Exception):
                return hub.get_hf_file_metadata(hub.hf_hub_url(place, _WEIGHTS)).size or 0
    return int(read_model_file(index).get("metadata", {}).get("total_size", 0))


def _visible_gpus() -> list[_Memory]:
    """Return the NVIDIA GPUs that CUDA_VISIBLE_DEVICES names, by index or UUID, or else all."""
    query = "--query-gpu=index,uuid,memory.total,compute_cap"
    output = output_of("nvidia-smi", query, "--format=csv,noheader,nounits")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in (visible or "").split(",")]
    uuids = tuple(name for name in names if name.startswith("GPU-"))
    gpus = []
    for line in (output or "").splitlines():
        with suppress(ValueError):  # as for a card that reports no memory of its own
            index, uuid, mebibytes, capability = (cell.strip() for cell in line.split(","))
            if visible is None or index in names or uuid.startswith(uuids):
                has_bfloat16 = float(capability) >= _FIRST_WITH_BFLOAT16
                gpus.append(_Memory(int(mebibytes) * 2**20, has_bfloat16, f"GPU {index}"))
    return gpus


def _host_memory() -> _Memory:
    cpu_info = Path("/proc/cpuinfo")
    has_bfloat16 = cpu_info.is_file() and "avx512_bf16" in cpu_info.read_text()
    total_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return _Memory(total_bytes, has_bfloat16, "this machine")
