"""What a study needs of the machine: downloads, disk and GPU memory."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

from capswitch.config.locations import user_path
from capswitch.config.schema import Params
from capswitch.data.downloads import DOWNLOADS, Archive, archives_of
from capswitch.data.features.disk import readable_size
from capswitch.pipeline.sources import public_image_count
from capswitch.stages.shared.task import RESULTS

_FEATURE_DIMS = {"facebook/dinov2-small": 384, "microsoft/resnet-101": 2048}
_LARGEST_FEATURE_DIM = 2048  # a ResNet's, and assumed for a backbone that is not at hand
_USUAL_REGIONS = 36  # a detector's, assumed for features that are not at hand
_PAPERS_GPU_GIGABYTES = 16


class FeatureSize(NamedTuple):
    total_bytes: int  # of the store, in float32
    is_assumed: bool = False  # the features or the backbone were not there to be looked at


class Disk(NamedTuple):
    """The bytes that a study has still to write for its data and features, and those free."""

    needed: int
    certain: int  # the part of `needed` that rests on no assumption
    free: int

    @property
    def shortage(self) -> str:
        return (
            f"The data and the features need about {readable_size(self.needed)}, and this disk has "
            f"{readable_size(self.free)} free. Free some space, or move the study."
        )


def pending_archives(params: Params) -> list[Archive]:
    """Return the archives of the public data set, unless the study has it already."""
    data = params.data
    if data.path or data.name not in DOWNLOADS or _is_made("data"):
        return []
    return archives_of(data.name, data.training_pictures)


def public_feature_size(params: Params) -> FeatureSize:
    """Return the size of the features of a generated or downloaded data set, before it is here."""
    from capswitch.data.features.files import index_of  # brings h5py, which planning spares
    from capswitch.data.features.importing import store_bytes

    images = public_image_count(params)
    if params.features.path is None:
        return backbone_feature_size(params, images)
    index = index_of(Path(str(user_path(params.features.path))))
    return FeatureSize(store_bytes(index) * min(images, len(index)) // len(index))


def assumed_feature_size(images: int) -> FeatureSize:
    """Return the size of a detector's features that cannot be read yet."""
    return FeatureSize(4 * images * _USUAL_REGIONS * _LARGEST_FEATURE_DIM, is_assumed=True)


def backbone_feature_size(params: Params, images: int) -> FeatureSize:
    """Return the size of what `features.backbone` would make for so many images."""
    features = params.features
    cells = features.grid**2
    if features.backbone == "pixels":
        side = max(1, features.image_size // features.grid) if features.image_size else 12
        return FeatureSize(4 * images * cells * (3 * side**2 + 3 + cells))
    dim = _FEATURE_DIMS.get(features.backbone)
    config_path = Path(str(user_path(features.backbone)), "config.json")
    if config_path.is_file():
        config = json.loads(config_path.read_bytes())
        config = config.get("vision_config", config)
        dim = config.get("hidden_size") or config.get("hidden_sizes", [dim])[-1]
    return FeatureSize(4 * images * (cells + 1) * (dim or _LARGEST_FEATURE_DIM), dim is None)


def disk_needs(params: Params, features: FeatureSize) -> Disk:
    """Return the most that the data and the features will take at any one time."""
    sizes = [round(1e9 * archive.gigabytes) for archive in pending_archives(params)]
    copies = 1 if params.features.path else 2  # a backbone's are written in parts, and joined
    store = 0 if _is_made("features") else copies * features.total_bytes
    # Each archive is deleted once it is unpacked, so the features take its room.
    largest_archive = max(sizes, default=0)
    needed = sum(sizes) + max(largest_archive, store)
    certain = sum(sizes) + largest_archive if features.is_assumed else needed
    written = sum(_bytes_below(RESULTS / ".unfinished" / job) for job in ("data", "features"))
    return Disk(max(0, needed - written), max(0, certain - written), shutil.disk_usage(".").free)


def gpu_bytes(params: Params) -> int | None:
    """Return the GPU memory that sufficed for the paper, if the study is of its kind."""
    return _PAPERS_GPU_GIGABYTES * 10**9 if params.data.name == "coco" else None


def _is_made(job: str) -> bool:
    return (RESULTS / job / "record.json").exists()


def _bytes_below(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
