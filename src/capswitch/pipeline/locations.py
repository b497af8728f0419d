"""Where a study's own inputs are, and what they hold."""

import os
from pathlib import Path

from capswitch.data.source import Source
from capswitch.pipeline.digests import Digests, digest_of
from capswitch.pipeline.job import RESULTS


def home() -> Path:
    """The study's folder, also from inside the copy in which DVC runs a queued experiment."""
    root, here = Path(os.environ.get("DVC_ROOT", ".")).resolve(), Path.cwd()
    return root if here.is_relative_to(root / ".dvc" / "tmp") else here


def user_path(text: str | None) -> str | None:
    return None if text is None else str(home() / Path(text).expanduser())


def find_source(path: str, image_root: str | None) -> Source:
    return Source.find(Path(path), Path(image_root) if image_root else None)


def user_images(source: Source) -> list[str]:
    """A study may lie inside the folder of images; its own results are not among them."""
    return source.image_files(skip=home() / RESULTS)


def content_digest(source: Source, digests: Digests) -> str:
    """A user's data counts by its content, whatever its path."""
    annotations = [digests.of(path) for path in source.annotations]
    return digest_of([annotations, digests.files(source.image_root, user_images(source))])
