"""Turn whatever a user has, a path, a picture or an array, into one model's features."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from capswitch.core.errors import CapswitchError
from capswitch.data.batches import Regions
from capswitch.data.features.backbone import Backbone, backbone_class
from capswitch.data.features.files import (
    ARRAY_SUFFIXES,
    FeatureEntry,
    as_regions,
    channels_last,
    read_array,
)
from capswitch.data.features.importing import box_shares, with_size
from capswitch.data.features.origin import same_origin
from capswitch.data.features.store import check_features
from capswitch.data.hub_files import recorded_revision
from capswitch.data.images import as_rgb, open_image
from capswitch.switch.bundle import BACKBONE

Features = NDArray[np.float32]


def chat_tokens(chat: Any, items: Sequence[Any]) -> Regions:
    """A chat model has its vision half with it, and takes pictures alone."""

    def picture(item: Any) -> Image.Image:
        if isinstance(item, Path):
            return open_image(item)
        array = item.detach().cpu() if isinstance(item, torch.Tensor) else item
        return as_rgb(item if isinstance(item, Image.Image) else _picture(np.asarray(array), 0))

    made = [chat.features("", picture(item)) for item in items]
    return Regions.pad([n.features for n in made], chat.whole.device, [n.boxes for n in made])


class FeatureMaker:
    def __init__(
        self,
        folder: Path,
        origin: Mapping[str, Any],
        size: int,
        device: torch.device,
        precision: str,
        needs_boxes: bool,
    ) -> None:
        self.folder, self.origin, self.size = folder, origin, size
        self.device, self.precision, self.needs_boxes = device, precision, needs_boxes

    def __call__(self, items: Sequence[Any]) -> Regions:
        opened = [self._open(item) for item in items]
        prepared = [each for each in opened if each.ndim == 3]
        extracted = iter(self.backbone(prepared).cpu().numpy() if prepared else ())
        made = [self.backbone.unpack("", next(extracted)) if n.ndim == 3 else None for n in opened]
        features = [own.features if own else each for own, each in zip(made, opened, strict=True)]
        for item, regions in zip(items, features, strict=True):
            name = str(item) if isinstance(item, Path) else f"of shape {regions.shape}"
            check_features(name, regions)
            if regions.shape[1] != self.size:
                raise CapswitchError(
                    f"The input {name} has {regions.shape[1]} values for a region, and the model "
                    f"takes {self.size}. Give features of the kind that it was trained on."
                )
        files = [
            read_array(item) if isinstance(item, Path) and not own else None
            for item, own in zip(items, made, strict=True)
        ]
        found = zip(made, items, files, features, strict=True)
        boxes = [
            own.boxes if own else self._boxes(item, stored, regions)
            for own, item, stored, regions in found
            if self.needs_boxes
        ]
        sources = (own or stored for own, stored in zip(made, files, strict=True))
        tags = [each.tags for each in sources if each and each.tags is not None]
        return Regions.pad(features, self.device, boxes, tags if len(tags) == len(items) else None)

    def _boxes(self, item: Any, stored: FeatureEntry | None, regions: Features) -> Features:
        if stored and stored.boxes is not None:
            return box_shares(with_size(stored), len(regions), str(item))
        is_grid = self.origin.get("backbone") and self.origin.get("kind") != "detector"
        if is_grid and len(self.backbone.boxes()) == len(regions):
            return self.backbone.boxes()
        values = stored.values if stored else np.asarray(item)
        if channels_last(values).ndim == 3:
            return box_shares(FeatureEntry(values), len(regions), "of the input")
        raise CapswitchError(
            f"{self.folder} relates regions by their boxes, and {item if stored else 'an array'} "
            "has none. Give .npz files that have boxes too."
        )

    def _open(self, item: Any) -> Features:
        """Features [regions, values], or pixels [3, size, size] for the backbone."""
        if isinstance(item, Path):
            if item.suffix.lower() in ARRAY_SUFFIXES:
                return as_regions(read_array(item).values, item)
            return self.backbone.prepare(open_image(item))
        if not isinstance(item, Image.Image):
            array = np.asarray(item.detach().cpu() if isinstance(item, torch.Tensor) else item)
            if (
                array.dtype.kind == "f"
                and array.shape[-1:] == (self.size,)
                and not _has_channels(array)
            ):
                return as_regions(array, "The array")
            item = _picture(array, self.size)
        return self.backbone.prepare(as_rgb(item))

    @cached_property
    def backbone(self) -> Backbone:
        name = self.origin.get("backbone")
        if name is None:
            raise CapswitchError(
                f"{self.folder} was trained on imported features, so it cannot look at pictures. "
                f"Give .npz files with {self.size} values for a region, from the same extractor."
            )
        place = str(self.folder / BACKBONE) if name.startswith("folder:") else name
        if place != name and not Path(place).is_dir():
            raise CapswitchError(f"{place} is missing. Use the model's folder in results/export.")
        build = backbone_class(name, self.origin.get("kind") == "captioner")
        revision = None if name == "pixels" else recorded_revision(self.origin)
        sizes = (self.origin["image_size"], self.origin["grid"])
        backbone: Backbone = build(place, *sizes, self.device, self.precision, revision)
        backbone.name = name
        if not same_origin(backbone.description(), self.origin):
            raise CapswitchError(
                f"{self.folder} was trained on features from {self.origin}, but here its backbone "
                f"is {backbone.description()}. Restore that backbone."
            )
        return backbone


def _has_channels(array: NDArray[Any]) -> bool:
    return array.ndim == 3 and array.shape[0] == 3 and array.shape[1] != 3


def _picture(array: NDArray[Any], feature_size: int) -> Image.Image:
    shape = array.shape
    if array.ndim == 3 and shape[-1] not in (1, 3, 4) and shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    fits = array.size and (array.ndim == 3 and array.shape[-1] in (1, 3, 4))
    fits = fits or (array.size and array.ndim == 2 and array.dtype.kind != "f")
    top = 1 if array.dtype.kind == "f" else 255
    if not fits or array.dtype.kind not in "fiu" or not 0 <= array.min() <= array.max() <= top:
        raise CapswitchError(
            f"An array of shape {shape} and type {array.dtype} is neither a picture (height, width "
            f"and channels; 0 to 255, or floats from 0 to 1) nor features (floats, {feature_size} "
            "for each region)."
        )
    pixels = (array * (255 / top)).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
