"""Find the files that params.yaml names: a study's data, plug-ins and base model."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from capswitch.core.digests import Digests, digest_of
from capswitch.data.readers.source import Source
from capswitch.data.training_pictures import TRAINING_PICTURES
from capswitch.models.foreign.run_files import is_oscar


def study_folder() -> Path:
    """Return the study's folder, also from the copy in which DVC runs a queued experiment."""
    root = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    here = Path.cwd()
    return root if here.is_relative_to(root / ".dvc" / "tmp") else here


def user_path(text: str | None) -> str | None:
    """Return a path from params.yaml as an absolute one. A relative one starts at the study."""
    return None if text is None else str(study_folder() / os.path.expanduser(text))


def plugin_files(listed: Iterable[str]) -> list[str]:
    """Return the plug-ins' absolute paths. A queued experiment uses its copy, if it has one."""
    return [
        str(Path(file).absolute() if Path(file).exists() else user_path(file)) for file in listed
    ]


def is_hub_name(text: str) -> bool:
    """Return whether it reads like 'microsoft/git-base-coco', and 'microsoft' is no folder here."""
    looks_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None
    return looks_like_one and not (study_folder() / text).parent.exists()


def is_hugging_face(base: str | None) -> bool:
    """Return whether `base` is a Hugging Face model, by its name on the Hub or its folder."""
    if not base:
        return False
    folder = Path(str(user_path(base)))
    return is_hub_name(base) or ((folder / "config.json").is_file() and not is_oscar(folder))


def base_pictures(bases: Iterable[str]) -> list[str]:
    """Return the paths of the lists of pictures that these models were trained on, if any."""
    paths = (f"{base}/{TRAINING_PICTURES}" for base in bases)
    return [path for path in paths if Path(str(user_path(path))).is_file()]


def find_source(path: str, image_root: str | None) -> Source:
    """Return the caption files, split lists and image folder of `data.path` and `data.images`."""
    return Source.find(Path(path), Path(image_root) if image_root else None)


def content_digest(source: Source, digests: Digests, images: Iterable[str]) -> str:
    """Return the digest of a user's captions, splits and images, whatever their path."""
    annotations: list[str] = [digests.of(path) for path in source.annotations]
    if len(source.captions) > 1:  # their names carry meaning
        root = os.path.commonpath(source.captions)
        annotations += (path.relative_to(root).as_posix() for path in source.captions)
    annotations += (path.name for path in source.split_lists)
    # A dangling link is the corpus's to report, with all other faults.
    present = (name for name in images if os.path.exists(f"{source.image_root}/{name}"))
    return digest_of([annotations, digests.files(source.image_root, present)])


def data_name(name: str, path: str | None) -> str:
    """Return what to call a study's data set, from `data.name` and `data.path`."""
    if path is None:
        return {"scenes": "generated scenes", "flickr8k": "Flickr8k", "coco": "COCO"}[name]
    place = Path(os.path.normpath(str(user_path(path.removesuffix("*.txt")))))
    return place.name if place.is_dir() else f"{place.parent.name}/{place.name}"
