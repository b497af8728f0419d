"""Tensors on disk, as safetensors: reading one never runs code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from capswitch.core.errors import CapswitchError
from capswitch.core.files import check_header, damaged, format_header, write_bytes


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None
) -> None:
    """Write the tensors atomically, with the format's name and `notes`, which must be JSON."""
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # safetensors refuses tied weights, so all but one name of each storage get a copy.
    name_by_storage = {tensor.untyped_storage().data_ptr(): name for name, tensor in on_cpu.items()}
    for name in on_cpu.keys() - name_by_storage.values():
        on_cpu[name] = on_cpu[name].clone()
    # One metadata key: safetensors writes several in a random order, which would change digests.
    header = json.dumps({**format_header(kind), "notes": notes or {}})
    write_bytes(path, save(on_cpu, metadata={"capswitch": header}))


def read_tensors(
    path: Path, kind: str, dtype: torch.dtype | None = None
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors, on the CPU and in any `dtype` given, and the notes stored with them."""
    if not path.is_file():
        raise CapswitchError(f"{path} does not exist. Check the path.")
    try:
        with safe_open(path, framework="pt") as stored:
            header = json.loads((stored.metadata() or {}).get("capswitch", "{}"))
            check_header(header, kind, path)
            names = stored.keys()
            tensors = {name: stored.get_tensor(name).to(dtype=dtype, copy=True) for name in names}
            return tensors, header["notes"]
    except (SafetensorError, ValueError) as error:
        raise damaged(path, error) from None
