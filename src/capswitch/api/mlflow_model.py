"""The loader that `mlflow.pyfunc.load_model` calls. Logged models store this module's name."""

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from capswitch.api.captioning import load
from capswitch.core.errors import CapswitchError
from capswitch.data.images import open_image
from capswitch.tracking.logged_models import restore_export


class LoggedCaptioner:
    """A logged model: an export, with the method and detail of the run that it belongs to."""

    def __init__(self, logged: Path, options: Mapping[str, Any]) -> None:
        # It lives as long as the model, which reads some files only when it needs them.
        self._folder = TemporaryDirectory(prefix="capswitch-model-")
        restore_export(logged, Path(self._folder.name))
        self._model = load(self._folder.name, device=options["device"], plugins=options["plugins"])
        self._options = options

    def get_raw_model(self) -> Any:
        """Return what `capswitch.load` gives for the export. MLflow calls this by its name."""
        return self._model

    def predict(self, model_input: Any) -> list[str]:
        """Return a caption for each picture in a list, or in a table's column `image`."""
        images = [_as_image(item) for item in _items(model_input)]
        return self._model.caption(images, self._options["detail"], method=self._options["method"])


def _load_pyfunc(path: str, model_config: Mapping[str, Any]) -> LoggedCaptioner:
    """Open a logged model's folder. MLflow calls this by its name."""
    return LoggedCaptioner(Path(path), model_config)


def _items(model_input: Any) -> list[Any]:
    """Return the pictures in whatever a caller passed, or MLflow's server made of a request."""
    if isinstance(model_input, pd.DataFrame | Mapping):
        columns = list(model_input)
        if "image" not in columns and len(columns) != 1:
            raise CapswitchError(f"The input has the columns {columns}. Name one of them 'image'.")
        model_input = model_input["image" if "image" in columns else columns[0]]
    if isinstance(model_input, np.ndarray) and model_input.dtype.kind in "OSU":
        return list(model_input.ravel())
    if not isinstance(model_input, list | tuple | pd.Series):
        return [model_input]
    # A request may hold a table as a list of its rows.
    return [_items(item)[0] if isinstance(item, Mapping) else item for item in model_input]


def _as_image(item: Any) -> Any:
    """Return a picture for a file's bytes or their base64, and a path or picture as it is."""
    if isinstance(item, bytes):
        return _open_bytes(item)
    # MLflow's server sets this. A request must not make it read the machine's files.
    is_served = os.environ.get("_MLFLOW_IS_IN_SERVING_ENVIRONMENT") == "true"
    if not is_served and (not isinstance(item, str) or os.path.isfile(item)):
        return item
    try:
        return _open_bytes(base64.b64decode("".join(str(item).split()), validate=True))
    except (ValueError, CapswitchError):
        remedy = "Send the file's bytes in base64." if is_served else "Check the path."
        raise CapswitchError(f"'{str(item)[:200]}' is no picture. {remedy}") from None


def _open_bytes(content: bytes) -> Image.Image:
    """Return the picture as a file of that content is read: upright, and of a safe format."""
    with NamedTemporaryFile(prefix="picture-") as file:
        Path(file.name).write_bytes(content)
        return open_image(Path(file.name))
