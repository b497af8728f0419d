"""Read what `torch.save` wrote, zipped or not, without PyTorch and without running any of it.

A tensor's values stay on disk until they are asked for. So planning can check a large checkpoint
in a moment, by the very code that a job will later read it with.
"""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray

from capswitch.core.errors import CapswitchError
from capswitch.data.limits import check_expansion
from capswitch.models.foreign.pickles import PlainUnpickler

_ZIP_START = b"PK\x03\x04"
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C  # the first pickle of an unzipped file
_COUNT_BYTES = 8  # in an unzipped file, each storage starts with the number of its values
_DTYPES = {
    "HalfStorage": "<f2",
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "ByteStorage": "u1",
    "IntStorage": "<i4",
    "LongStorage": "<i8",
}


@dataclass
class _Storage:
    """A run of values in the file, which several tensors may share."""

    path: Path
    dtype: np.dtype[Any]
    size: int  # in bytes
    place: str | int = 0  # its name in a zipped file, or its first byte in an unzipped one

    def read(self) -> bytes:
        if isinstance(self.place, str):
            with ZipFile(self.path) as archive:
                return archive.read(self.place)
        with self.path.open("rb") as file:
            file.seek(self.place)
            return file.read(self.size)


class StoredTensor(NamedTuple):
    """A tensor whose values are still on disk. `offset` and `strides` count values, not bytes."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self) -> NDArray[np.float32]:
        """Return a copy of the values."""
        dtype = self.storage.dtype
        strides = [stride * dtype.itemsize for stride in self.strides]
        try:
            buffer = self.storage.read()
            values = np.ndarray(self.shape, dtype, buffer, self.offset * dtype.itemsize, strides)
        except (BadZipFile, TypeError, ValueError):
            raise _damaged(self.storage.path) from None
        return values.astype(np.float32, order="C")


class _TensorUnpickler(PlainUnpickler):
    """Also takes tensors, each of which becomes a `StoredTensor`."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, path)
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _stored_tensor(*arguments[:4])
        if (module, name) == ("torch", "Size"):
            return tuple
        return super().find_class(module, name)

    def persistent_load(self, saved_id: Any) -> tuple[_Storage, int]:
        """Return the storage of this id, and the offset of the part that is meant."""
        _, kind, key, _device, count, *rest = saved_id
        dtype = np.dtype(_DTYPES[kind])
        storage = _Storage(self.path, dtype, int(count) * dtype.itemsize)
        view = rest[0] if rest else None  # (key, offset, count), as for a GRU's weights in 2017
        return self.storages.setdefault(key, storage), view[1] if view else 0


def _stored_tensor(
    view: tuple[_Storage, int], offset: int, shape: Any, strides: Any
) -> StoredTensor:
    storage, view_offset = view
    shape, strides = tuple(map(int, shape)), tuple(map(int, strides))
    if math.prod(shape) * storage.dtype.itemsize > storage.size:
        raise ValueError("a tensor is larger than its storage")
    return StoredTensor(storage, int(view_offset + offset), shape, strides)


def read_torch_file(path: Path) -> Any:
    """Return the file's plain data, with `StoredTensor`s, or None if it is no file of PyTorch's."""
    with path.open("rb") as file:
        start = file.read(len(_ZIP_START))
        file.seek(0)
        try:
            if start == _ZIP_START:
                return _read_zipped(file, path)
            return _read_unzipped(file, path) if start.startswith(b"\x80") else None
        except (BadZipFile, KeyError, TypeError):
            raise _damaged(path) from None


def _read_zipped(file: IO[bytes], path: Path) -> Any:
    with ZipFile(file) as archive:
        check_expansion(archive, path)
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not pickles:
            return None
        with archive.open(pickles[0]) as member:
            unpickler = _TensorUnpickler(member, path)
            content = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.place = f"{pickles[0].removesuffix('.pkl')}/{key}"
            if archive.getinfo(storage.place).file_size != storage.size:
                raise _damaged(path)
    return content


def _read_unzipped(file: IO[bytes], path: Path) -> Any:
    """Read three pickles of header, the content, the storages' keys, and find their values."""
    if PlainUnpickler(file, path).load() != _MAGIC_NUMBER:
        return None
    for _ in ("version of the format", "facts about the machine"):
        PlainUnpickler(file, path).load()
    unpickler = _TensorUnpickler(file, path)
    content = unpickler.load()
    keys = PlainUnpickler(file, path).load()
    end = file.tell()
    for key in keys:
        storage = unpickler.storages.pop(key)
        storage.place = end + _COUNT_BYTES
        end = storage.place + storage.size
    if unpickler.storages or end > os.fstat(file.fileno()).st_size:
        raise _damaged(path)
    return content


def _damaged(path: Path) -> CapswitchError:
    return CapswitchError(f"{path} is damaged, or is cut short. Copy it again.")
