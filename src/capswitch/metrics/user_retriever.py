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

_CLASS_NAME = "Retriever"
_ARGUMENTS_BY_METHOD = {
    "__init__": ["device"],
    "embed_images": ["ids", "paths"],
    "embed_captions": ["captions"],
}


class UserRetriever:
    """Runs the user's class, and checks what it takes and returns."""

    def __init__(self, path: Path, device: str) -> None:
        module = user_code.run_file(path, "capswitch_retriever")
        user_class: Any = vars(module).get(_CLASS_NAME)
        _check_class(user_class, path)
        self.path = path
        self.model = user_class(device)
        self.embedding_size: int | None = None  # set by the first call

    def embed_images(self, ids: Sequence[str], paths: Sequence[Path | None]) -> Vectors:
        return self._call_checked(self.model.embed_images, list(ids), list(paths))

    def embed_captions(self, captions: Sequence[str]) -> Vectors:
        return self._call_checked(self.model.embed_captions, list(captions))

    def _call_checked(self, method: Callable[..., Any], *arguments: list[Any]) -> Vectors:
        """Return the method's result as an array [items, size], or raise if it is none."""
        with torch.no_grad():
            output = method(*arguments)
        location = _source_location(method, self.path)
        try:
            values = output.float().cpu() if torch.is_tensor(output) else output
            rows = np.asarray(values, np.float32)
        except (TypeError, ValueError, RuntimeError):
            raise CapswitchError(
                f"{location}: {method.__name__} gave {output!r:.80}. Return an array or a tensor."
            ) from None
        if not self.embedding_size:
            self.embedding_size = rows.shape[-1] if rows.ndim else None
        num_items = len(arguments[0])
        if rows.shape != (num_items, self.embedding_size) or not np.isfinite(rows).all():
            raise CapswitchError(
                f"{location}: {method.__name__} gave shape {rows.shape} for {num_items} "
                "items. Return a row of finite numbers for each, of one length for both methods."
            )
        return rows


def _check_class(user_class: Any, path: Path) -> None:
    """Raise unless the user's class has the methods of a retriever, with their arguments."""
    if not all(hasattr(user_class, name) for name in _ARGUMENTS_BY_METHOD):
        raise CapswitchError(
            f"{path} needs a class {_CLASS_NAME} with embed_images(ids, paths) and "
            "embed_captions(captions). Add it, or remove evaluate.retriever."
        )
    if not isinstance(user_class, type):
        return
    for name, arguments in _ARGUMENTS_BY_METHOD.items():
        try:
            check_method(user_class, name, arguments)
        except CapswitchError as error:
            location = _source_location(getattr(user_class, name), path)
            raise CapswitchError(f"{location}: {error}") from None


def _source_location(method: Any, path: Path) -> str:
    """Return the file and line of a method that the user wrote, or else the retriever's file."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code and user_code.is_user_code(code.co_filename):
        return f"{code.co_filename}, line {code.co_firstlineno}"
    return str(path)
