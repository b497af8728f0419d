"""Read a training run's pickles and weights without running anything that they name.

Planning reads pickles too, so PyTorch is imported only where tensors are made.
"""

import io
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from zipfile import ZipFile, is_zipfile

from capswitch.core.errors import CapswitchError
from capswitch.data.limits import check_expansion

if TYPE_CHECKING:
    from torch import Tensor

# What the toolkit's and VSE++'s pickles name. None is imported: each gets a stand-in below.
_RECORDS = {"argparse.Namespace", "vocab.Vocabulary", "__main__.Vocabulary"}
_MAPPINGS = {"collections.OrderedDict", "collections.defaultdict", "builtins.dict"}
_IGNORED = {
    *("builtins.object", "builtins.set", "builtins.list", "builtins.range", "builtins.xrange"),
    *("builtins.bytes", "builtins.int", "builtins.float", "_codecs.encode"),
    *("numpy.dtype", "numpy.ndarray", "numpy.core.multiarray.scalar"),
    *("numpy.core.multiarray._reconstruct", "numpy.core.numeric._frombuffer"),
    *("torch._utils._rebuild_tensor_v2", "torch.storage._load_from_bytes"),
}
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
# What a Lightning checkpoint names beside its weights: hyperparameters, callbacks and their scores.
_BESIDE_WEIGHTS = (
    "argparse.Namespace",
    "__main__.ModelCheckpoint",
    "pytorch_lightning.callbacks.early_stopping.EarlyStopping",
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint",
    *("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"),
)
# DataParallel and torch.compile put these into the keys of whatever they wrap.
_WRAPPERS = ("module", "_orig_mod")


class _StandIn:
    """Takes the place of an object that is not needed, so that its class is never imported."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _refusal(path: Path, name: str) -> CapswitchError:
    """Return the error for a file that names a class or function which we do not allow."""
    return CapswitchError(
        f"{path} names {name}, which is not among the plain data that capswitch allows, so nothing "
        "was run or imported. If you trust the file, save it again with plain data alone."
    )


class PlainUnpickler(pickle.Unpickler):
    """Answers each allowed name with a harmless stand-in, and refuses all others."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin-1")  # as Python 2 needs
        self.path = path

    def load(self) -> Any:
        """Return the next pickle's plain data, or raise an error that names the file."""
        try:
            return super().load()
        except CapswitchError:
            raise
        except Exception as error:  # a damaged pickle can raise anything
            raise CapswitchError(f"{self.path} is damaged ({error!r}). Copy it again.") from None

    def find_class(self, module: str, name: str) -> Any:
        """Return a harmless stand-in for a name in the pickle, or raise if it has none."""

        # New for each name, since a pickle may set attributes on what it is handed.
        class Record:
            pass

        class Ignored(_StandIn):
            pass

        class Dictionary(dict[Any, Any]):  # unlike dict, it takes a state dict's `_metadata`
            pass

        listed_module = _OLD_MODULES.get(module, module).replace("numpy._core", "numpy.core")
        dotted = f"{listed_module}.{name}"
        if dotted in _RECORDS:
            return Record
        if dotted in _MAPPINGS:
            return lambda items=(), *_: Dictionary(items if isinstance(items, list) else ())
        if dotted == "copyreg._reconstructor":
            return lambda kind, *_: kind()
        if dotted in _IGNORED:
            return Ignored
        raise _refusal(self.path, f"{module}.{name}")


def read_pickle(path: Path) -> Any:
    """Return a pickle's plain data. A Namespace is a bare object; NumPy's values are left out."""
    with path.open("rb") as file:
        return PlainUnpickler(file, path).load()


def unpickle_tensor(tensor: "Tensor", path: Path) -> Any:
    """Return what `read_pickle` would for a tensor of bytes, which came from the file `path`."""
    return PlainUnpickler(io.BytesIO(tensor.detach().byte().numpy().tobytes()), path).load()


def read_torch(path: Path) -> Any:
    """Return what `torch.load` gives with `weights_only`, or raise an error that says why not."""
    import torch

    try:
        if is_zipfile(path):
            with ZipFile(path) as archive:
                check_expansion(archive, path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (CapswitchError, PermissionError):
        raise
    except Exception as error:  # a damaged file can raise anything
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise _refusal(path, refused[1]) from None
        raise CapswitchError(
            f"{path} is damaged, or is no PyTorch state dict ({type(error).__name__}). "
            "Copy it again."
        ) from None


def read_weights(path: Path) -> dict[str, "Tensor"]:
    """Return a bare state dict or a Lightning checkpoint's, with the unwrapped model's keys."""
    import torch

    stand_ins: list[Any] = [(_StandIn, name) for name in _BESIDE_WEIGHTS]
    with torch.serialization.safe_globals(stand_ins):
        stored = read_torch(path)
    if isinstance(stored, Mapping) and "state_dict" in stored:
        stored = stored["state_dict"]
    if not isinstance(stored, Mapping) or not all(map(torch.is_tensor, stored.values())):
        raise CapswitchError(f"{path} is no bare state dict. Give the run's model-best.pth.")
    return {_unwrapped(str(key)): tensor for key, tensor in stored.items()}


def _unwrapped(key: str) -> str:
    """Return a state dict's key less the parts that DataParallel and torch.compile add."""
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)
