"""Turn whatever a user has, a path, a picture or an array, into one model's features."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from capswitch.api.input_files import is_feature_file
from capswitch.core.errors import CapswitchError
from capswitch.data.batches import Regions
from capswitch.data.features.backbone import Backbone, backbone_class
from capswitch.data.features.files import (
    FeatureEntry,
    as_regions,
    channels_last,
    read_array,
)
from capswitch.data.features.importing import box_shares, with_size
from capswitch.data.features.origin import same_origin
from capswitch.data.features.store import ImageFeatures, check_features
from capswitch.data.hub_files import recorded_revision
from capswitch.data.images import as_rgb, open_image
from capswitch.switch.bundle import BACKBONE

Features = NDArray[np.float32]
_CHANNEL_COUNTS = (1, 3, 4)


class ChatPicture(NamedTuple):
    """A picture as a chat model's processor has prepared it."""

    inputs: dict[str, torch.Tensor]
    size: tuple[int, int]


def chat_tokens(chat: Any, pictures: Sequence[Image.Image | ChatPicture]) -> Regions:
    """Return a chat model's image tokens, from its own vision half."""
    images = [
        chat.features_of_inputs("", *picture)
        if isinstance(picture, ChatPicture)
        else chat.features("", picture)
        for picture in pictures
    ]
    features = [image.features for image in images]
    return Regions.pad(features, chat.model.device, [image.boxes for image in images])


class Reader(ABC):
    """Turns paths, pictures and arrays into a model's regions: `prepare` each, then `batch`."""

    @abstractmethod
    def load_for(self, items: Sequence[Any]) -> None:
        """Load what these items need. After that, another thread may `prepare` them."""

    @abstractmethod
    def prepare(self, item: Any) -> Any:
        """Do one item's work on the CPU. Raise a `CapswitchError` if that item is at fault."""

    @abstractmethod
    def batch(self, prepared: Sequence[Any]) -> Regions:
        """Return the regions of prepared items, on the model's device."""

    def __call__(self, items: Sequence[Any]) -> Regions:
        return self.batch([self.prepare(item) for item in items])


class ChatReader(Reader):
    """A chat model takes pictures alone."""

    def __init__(self, chat: Any, prompt: str) -> None:
        self.chat = chat
        self.prompt = prompt

    def load_for(self, items: Sequence[Any]) -> None:
        # A tokenizer changes its settings in its first call, which threads cannot share.
        self.prepare(Image.new("RGB", (64, 64)))

    def prepare(self, item: Any) -> ChatPicture:
        picture = open_picture(item)
        try:
            self.chat.text_inputs(self.prompt, picture.size)  # cached, so the body need not wait
            return ChatPicture(self.chat.inputs("?", [picture]), picture.size)
        except ValueError as error:  # as Qwen's processor raises for a very narrow picture
            name = item if isinstance(item, Path) else "A picture"
            raise CapswitchError(
                f"{name} does not suit this model ({error}). Replace it, or leave it out."
            ) from None

    def batch(self, prepared: Sequence[ChatPicture]) -> Regions:
        return chat_tokens(self.chat, prepared)


class FeatureMaker(Reader):
    """Turns a batch of paths, pictures and arrays into the regions that a saved model takes.

    Pictures go through the backbone that `origin` describes. Features must have `size` values.
    """

    def __init__(
        self,
        folder: Path,
        origin: Mapping[str, Any],
        size: int,
        device: torch.device,
        precision: str,
        needs_boxes: bool,
    ) -> None:
        self.folder = folder
        self.origin = origin
        self.size = size
        self.device = device
        self.precision = precision
        self.needs_boxes = needs_boxes

    def load_for(self, items: Sequence[Any]) -> None:
        if any(
            isinstance(item, Path | Image.Image) and not is_feature_file(item) for item in items
        ):
            _ = self.backbone

    def prepare(self, item: Any) -> tuple[Any, Features]:
        """Return the item, with its features or its pixels."""
        opened = self._open(item)
        if opened.ndim == 2:
            self._check(item, opened)
        return item, opened

    def batch(self, prepared: Sequence[tuple[Any, Features]]) -> Regions:
        items = [item for item, _ in prepared]
        features = [opened for _, opened in prepared]
        extracted = self._extract(features)
        for index, image in extracted.items():
            features[index] = image.features
            self._check(items[index], image.features)

        boxes, tags = [], []
        for index, item in enumerate(items):
            if index in extracted:
                boxes.append(extracted[index].boxes)
                tags.append(extracted[index].tags)
            else:
                entry = read_array(item) if isinstance(item, Path) else None
                if self.needs_boxes:
                    boxes.append(self._boxes(item, entry, features[index]))
                tags.append(entry.tags if entry else None)
        known_tags = [text for text in tags if text is not None]
        return Regions.pad(
            features,
            self.device,
            boxes if self.needs_boxes else None,
            known_tags if len(known_tags) == len(items) else None,
        )

    def is_features(self, item: Any) -> bool:
        """Return whether the item is a file or an array of features, and no picture."""
        if isinstance(item, Path | Image.Image):
            return is_feature_file(item)
        array = _as_array(item)
        has_feature_size = array.dtype.kind == "f" and array.shape[-1:] == (self.size,)
        return has_feature_size and not _is_channels_first_picture(array)

    def _open(self, item: Any) -> Features:
        """Return features, [regions, values], or pixels for the backbone, [3, size, size]."""
        if is_feature_file(item):
            return as_regions(read_array(item).values, item)
        if self.is_features(item):
            return as_regions(_as_array(item), "The array")
        if not isinstance(item, Path | Image.Image):
            item = _array_to_picture(_as_array(item), self.size)
        return self.backbone.prepare(open_picture(item))

    def _extract(self, opened: Sequence[Features]) -> dict[int, ImageFeatures]:
        """Return the backbone's features for those arrays that are pixels, by their index."""
        pixels = {index: array for index, array in enumerate(opened) if array.ndim == 3}
        if not pixels:
            return {}
        outputs = self.backbone(list(pixels.values())).cpu().numpy()
        images = (self.backbone.unpack("", output) for output in outputs)
        return dict(zip(pixels, images, strict=True))

    def _check(self, item: Any, regions: Features) -> None:
        """Raise unless the features are finite, and of the size that the model takes."""
        name = str(item) if isinstance(item, Path) else f"of shape {regions.shape}"
        check_features(name, regions)
        if regions.shape[1] != self.size:
            raise CapswitchError(
                f"The input {name} has {regions.shape[1]} values for a region, and the model "
                f"takes {self.size}. Give features of the kind that it was trained on."
            )

    def _boxes(self, item: Any, entry: FeatureEntry | None, regions: Features) -> Features:
        """Return the boxes of features that the user gave: their file's, or a grid's cells."""
        if entry and entry.boxes is not None:
            return box_shares(with_size(entry), len(regions), str(item))
        is_grid = self.origin.get("backbone") and self.origin.get("kind") != "detector"
        if is_grid and len(self.backbone.boxes()) == len(regions):
            return self.backbone.boxes()
        values = entry.values if entry else np.asarray(item)
        if channels_last(values).ndim == 3:
            return box_shares(FeatureEntry(values), len(regions), "of the input")
        raise CapswitchError(
            f"{self.folder} relates regions by their boxes, and {item if entry else 'an array'} "
            "has none. Give .npz files that have boxes too."
        )

    @cached_property
    def backbone(self) -> Backbone:
        """The backbone that the model was trained with. It is loaded for the first picture."""
        name = self.origin.get("backbone")
        if name is None:
            raise CapswitchError(
                f"{self.folder} was trained on imported features, so it cannot look at pictures. "
                f"Give .npz files with {self.size} values for a region, from the same extractor."
            )
        place = name
        if name.startswith("folder:"):  # the export has a copy of it
            place = str(self.folder / BACKBONE)
            if not Path(place).is_dir():
                raise CapswitchError(
                    f"{place} is missing. Use the model's folder in results/export."
                )
        build = backbone_class(name, self.origin.get("kind") == "captioner")
        revision = None if name == "pixels" else recorded_revision(self.origin)
        image_size, grid = self.origin["image_size"], self.origin["grid"]
        backbone: Backbone = build(place, image_size, grid, self.device, self.precision, revision)
        backbone.name = name
        if not same_origin(backbone.description(), self.origin):
            raise CapswitchError(
                f"{self.folder} was trained on features from {self.origin}, but here its backbone "
                f"is {backbone.description()}. Restore that backbone."
            )
        return backbone


def open_picture(item: Any) -> Image.Image:
    """Return a path, PIL image or array as an upright RGB picture."""
    if isinstance(item, Path):
        return open_image(item)
    if not isinstance(item, Image.Image):
        item = _array_to_picture(_as_array(item), feature_size=0)
    return as_rgb(item)


def _as_array(item: Any) -> NDArray[Any]:
    return np.asarray(item.detach().cpu() if isinstance(item, torch.Tensor) else item)


def _is_channels_first_picture(array: NDArray[Any]) -> bool:
    return array.ndim == 3 and array.shape[0] == 3 and array.shape[1] != 3


def _array_to_picture(array: NDArray[Any], feature_size: int) -> Image.Image:
    """Return an array, with its channels first or last, as a picture.

    `feature_size` serves only the message for an array that is no picture.
    """
    shape = array.shape
    if array.ndim == 3 and shape[-1] not in _CHANNEL_COUNTS and shape[0] in _CHANNEL_COUNTS:
        array = array.transpose(1, 2, 0)
    is_float = array.dtype.kind == "f"
    white = 1 if is_float else 255
    has_channels = array.ndim == 3 and array.shape[-1] in _CHANNEL_COUNTS
    is_grey = array.ndim == 2 and not is_float  # floats would be features
    is_picture = (
        (has_channels or is_grey)
        and array.size > 0
        and array.dtype.kind in "fiu"
        and 0 <= array.min() <= array.max() <= white
    )
    if not is_picture:
        raise CapswitchError(
            f"An array of shape {shape} and type {array.dtype} is neither a picture (height, width "
            f"and channels; 0 to 255, or floats from 0 to 1) nor features (floats, {feature_size} "
            "for each region)."
        )
    pixels = (array * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
