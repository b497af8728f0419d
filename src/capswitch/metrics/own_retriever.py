"""A user's retriever: a class in a Python file that the study's parameters name."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capswitch.core import user_code
from capswitch.core.errors import CapswitchError
from capswitch.core.signatures import check_method
from capswitch.metrics.retrieval import Vectors

_CLASS = "Retriever"
_ARGUMENTS = {
    "__init__": ["device"],
    "embed_images": ["ids", "paths"],
    "embed_captions": ["captions"],
}


class OwnRetriever:
    """Runs the user's class, and checks what it takes and returns."""

    def __init__(self, path: Path, device: str) -> None:
        kind: Any = vars(user_code.run_file(path, "capswitch_retriever")).get(_CLASS)
        if not all(hasattr(kind, method) for method in _ARGUMENTS):
            raise CapswitchError(
                f"{path} needs a class {_CLASS} with embed_images(ids, paths) and "
                "embed_captions(captions). Add it, or remove evaluate.retriever."
            )
        for name, arguments in _ARGUMENTS.items() if isinstance(kind, type) else ():
            try:
                check_method(kind, name, arguments)
            except CapswitchError as error:
                raise CapswitchError(f"{_place(getattr(kind, name), path)}: {error}") from None
        self.path, self.model = path, kind(device)
        self.size: int | None = None

    def embed_images(self, ids: Sequence[str], paths: Sequence[Path | None]) -> Vectors:
        return self._rows(self.model.embed_images, list(ids), list(paths))

    def embed_captions(self, captions: Sequence[str]) -> Vectors:
        return self._rows(self.model.embed_captions, list(captions))

    def _rows(self, method: Callable[..., Any], *items: list[Any]) -> Vectors:
        with torch.no_grad():
            given = method(*items)
        place = _place(method, self.path)
        try:
            rows = np.asarray(given.float().cpu() if torch.is_tensor(given) else given, np.float32)
        except (TypeError, ValueError, RuntimeError):
            raise CapswitchError(
                f"{place}: {method.__name__} gave {given!r:.80}. Return an array or a tensor."
            ) from None
        self.size = self.size or (rows.shape[-1] if rows.ndim else None)
        if rows.shape != (len(items[0]), self.size) or not np.isfinite(rows).all():
            raise CapswitchError(
                f"{place}: {method.__name__} gave shape {rows.shape} for {len(items[0])} "
                "items. Return a row of finite numbers for each, of one length for both methods."
            )
        return rows


def _place(method: Any, path: Path) -> str:
    """Return the file and line of a method that the user wrote, or else the retriever's file."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code and user_code.is_user_code(code.co_filename):
        return f"{code.co_filename}, line {code.co_firstlineno}"
    return str(path)
