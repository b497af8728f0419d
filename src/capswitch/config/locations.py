"""Where a study's own inputs are, and what they hold."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from capswitch.core.digests import Digests, digest_of
from capswitch.data.readers.source import Source
from capswitch.data.training_pictures import TRAINING_PICTURES


def home() -> Path:
    """The study's folder, also from inside the copy in which DVC runs a queued experiment."""
    root, here = Path(os.environ.get("DVC_ROOT", ".")).resolve(), Path.cwd()
    return root if here.is_relative_to(root / ".dvc" / "tmp") else here


def user_path(text: str | None) -> str | None:
    return None if text is None else str(home() / os.path.expanduser(text))


def plugin_files(listed: Iterable[str]) -> list[str]:
    """A queued experiment takes its own copy of a file that Git tracks."""
    return [str(Path(n).absolute() if Path(n).exists() else user_path(n)) for n in listed]


def is_hub_name(text: str) -> bool:
    """Like 'microsoft/git-base-coco', where no folder has the name before the slash."""
    spelt = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text)
    return bool(spelt) and not (home() / text).parent.exists()


def is_hugging_face(base: str | None) -> bool:
    return bool(base and (is_hub_name(base) or Path(str(user_path(base)), "config.json").is_file()))


def base_pictures(base: str | None) -> str | None:
    """Return the path of the list of pictures that `base` was trained on, if it has one."""
    listed = f"{base}/{TRAINING_PICTURES}"
    return listed if base and Path(str(user_path(listed))).is_file() else None


def find_source(path: str, image_root: str | None) -> Source:
    return Source.find(Path(path), Path(image_root) if image_root else None)


def content_digest(source: Source, digests: Digests, images: Iterable[str]) -> str:
    """A user's data counts by its content, whatever its path."""
    annotations: list[str] = [digests.of(path) for path in source.annotations]
    if len(source.captions) > 1:  # their names carry meaning
        root = os.path.commonpath(source.captions)
        annotations += (path.relative_to(root).as_posix() for path in source.captions)
    annotations += (path.name for path in source.split_lists)
    # A dangling link is the corpus's to report, with all other faults.
    present = (name for name in images if os.path.exists(f"{source.image_root}/{name}"))
    return digest_of([annotations, digests.files(source.image_root, present)])


def data_name(name: str, path: str | None) -> str:
    """What to call a study's data set, from `data.name` and `data.path`."""
    if path is None:
        return {"scenes": "generated scenes", "flickr8k": "Flickr8k", "coco": "COCO"}[name]
    place = Path(os.path.normpath(str(user_path(path.removesuffix("*.txt")))))
    return place.name if place.is_dir() else f"{place.parent.name}/{place.name}"
