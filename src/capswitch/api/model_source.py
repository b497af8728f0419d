"""Find the model that a user names: a folder of ours or a chat model, here or on the Hub."""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from capswitch.core.chat_budget import DEFAULT_SIDE
from capswitch.core.errors import CapswitchError, some
from capswitch.data.hub_files import (
    CONFIG,
    download_snapshot,
    optional_file,
    refuse_adapter,
    resolve_revision,
)
from capswitch.models.captioner import Captioner

ImageSize = int | Literal["native"] | None
_KEY = "The model"  # how messages name it
_DESCRIPTION = "model.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
_MODEL_SUFFIXES = (".json", ".jinja", ".safetensors", ".bin")
_NO_PART_OF_MODEL = ("record.json", "training_pictures.safetensors")
_SAMPLES, _SAMPLE_BYTES = 256, 2**14


class ModelSource(NamedTuple):
    """Where a model is. `folder` is None for a chat model as transformers saved it."""

    place: str  # as the user gave it
    folder: Path | None
    revision: str | None = None  # of a model on the Hub

    def identity(self) -> str:
        """Return a text that changes with the model, and stays the same if its folder is moved."""
        if self.revision:
            return f"{self.place} at revision {self.revision[:8]}"
        return f"a folder with the digest {_sampled_digest(Path(self.place))}"


def find_model(given: str | os.PathLike[str]) -> ModelSource:
    """Return the source of a folder or a Hub name. An export on the Hub is downloaded."""
    place = os.fspath(given)
    if isinstance(given, str) and _is_hub_name(place):
        description = optional_file(place, _DESCRIPTION)
        if description is None or not _is_ours(description):
            return ModelSource(place, None, resolve_revision(place, _KEY))
        revision = description.parent.name  # the cache names a snapshot by its commit
        return ModelSource(place, download_snapshot(place, revision, _KEY), revision)
    folder = Path(place)
    if (folder / _DESCRIPTION).is_file():
        return ModelSource(place, folder)
    refuse_adapter(folder, _KEY)
    if (folder / CONFIG).is_file():
        return ModelSource(place, None)
    raise _no_model(folder)


def _is_hub_name(place: str) -> bool:
    """Return whether it reads as OWNER/NAME, and does not start with a folder that is here."""
    name = _HUB_NAME.fullmatch(place)
    return name is not None and not os.path.isdir(name[1])


def _is_ours(description: Path) -> bool:
    """Return whether a model.json is ours, as other libraries have files of that name too."""
    return b'"capswitch.' in description.read_bytes()


def _no_model(folder: Path) -> CapswitchError:
    """Return the error for a path that holds no model. It names any that lie nearby."""
    fault = "is no model's folder" if folder.exists() else "does not exist"
    nearest = folder if folder.exists() else folder.parent
    for pattern in ("results/export/*", "export/*", "*"):
        if models := sorted(path.parent for path in nearest.glob(f"{pattern}/{_DESCRIPTION}")):
            return CapswitchError(f"{folder} {fault}. Give {some(models)}.")
    message = (
        f"{folder} {fault}. Give a folder from results/export of a study or from `capswitch "
        "import`, or a chat model's folder, or a model's name on the Hub, as OWNER/NAME."
    )
    if not folder.exists() and _HUB_NAME.fullmatch(str(folder)) and folder.parent.is_dir():
        message += f" The Hub was not asked, since {folder.parent} is a folder here."
    return CapswitchError(message)


def _sampled_digest(folder: Path) -> str:
    """Return a digest of a model's files. Large ones are sampled, or it could take minutes."""
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_SUFFIXES and path.name not in _NO_PART_OF_MODEL:
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                    file.seek(offset)
                    digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def load_chat_model(source: ModelSource, device: torch.device, image_size: ImageSize) -> Captioner:
    """Return a chat model as it came, with a study's default prompt and a study's checks."""
    # Imported late, as these import transformers, which our own captioners may not need.
    from capswitch.config.base_model import is_chat_model
    from capswitch.config.schema import DEFAULT_PROMPT
    from capswitch.data.chat import ChatModel, working_dtype
    from capswitch.data.hub import Hub
    from capswitch.models.foreign.chat import ChatCaptioner, verify

    if not is_chat_model(source.place, _KEY):
        raise CapswitchError(
            f"{source.place} is a captioner, and no chat model. Make it the base of a study with "
            "the preset pretrained, and give that study's export."
        )
    hub = Hub(source.place, _KEY, "a chat model that takes pictures", source.revision)
    chat = ChatModel(hub, working_dtype(device, "auto"))
    image_processor = chat.processor.image_processor
    if image_size is None and (chat.max_area or 0) > DEFAULT_SIDE**2:
        image_size = DEFAULT_SIDE
    has_tiles = hasattr(image_processor, "max_image_size") and image_processor.do_image_splitting
    if image_size is None and has_tiles:  # one tile costs a seventeenth of SmolVLM's own
        image_size = image_processor.max_image_size["longest_edge"]
    if isinstance(image_size, int):
        chat.set_image_size(image_size, "the image size")
    chat.model.to(device)
    verify(chat)
    return ChatCaptioner(chat, DEFAULT_PROMPT, feature_size=0, precision="auto").eval()
