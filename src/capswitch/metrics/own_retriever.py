"""A user's retriever: a class in a Python file that the study's parameters name."""

import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capswitch.core.errors import CapswitchError
from capswitch.metrics.retrieval import Vectors

_CLASS = "Retriever"


class OwnRetriever:
    """Checks what the user's class returns. Faults inside it keep their traceback."""

    def __init__(self, path: Path, device: str) -> None:
        sys.path.append(str(path.parent))
        kind: Any = runpy.run_path(str(path)).get(_CLASS)
        if not all(hasattr(kind, method) for method in ("embed_images", "embed_captions")):
            raise CapswitchError(
                f"{path} needs a class {_CLASS} with embed_images(ids, paths) and "
                "embed_captions(captions). Add it, or remove evaluate.retriever."
            )
        self.path, self.model = path, kind(device)
        self.size: int | None = None

    def embed_images(self, ids: Sequence[str], paths: Sequence[Path | None]) -> Vectors:
        return self._rows(self.model.embed_images, list(ids), list(paths))

    def embed_captions(self, captions: Sequence[str]) -> Vectors:
        return self._rows(self.model.embed_captions, list(captions))

    def _rows(self, method: Callable[..., Any], *items: list[Any]) -> Vectors:
        with torch.no_grad():
            given = method(*items)
        rows = np.asarray(given.float().cpu() if torch.is_tensor(given) else given, np.float32)
        self.size = self.size or (rows.shape[-1] if rows.ndim else None)
        if rows.shape != (len(items[0]), self.size) or not np.isfinite(rows).all():
            raise CapswitchError(
                f"{self.path}: {method.__name__} gave shape {rows.shape} for {len(items[0])} "
                "items. Return a row of finite numbers for each, of one length for both methods."
            )
        return rows
