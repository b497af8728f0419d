"""The image files of a job."""

from collections.abc import Iterable
from pathlib import Path

from capswitch.errors import CapswitchError, some
from capswitch.files import read_document
from capswitch.pipeline.digests import Digests
from capswitch.pipeline.job import RESULTS, Context


def pictures(listing: Path, context: Context, ids: Iterable[str] | None = None) -> dict[str, Path]:
    """Those that `images.json` lists, by id, if they are still what the corpus was made from."""
    root = Path(context.image_root) if context.image_root else RESULTS / "data" / "files"
    images, digests = read_document(listing, "images")["images"], Digests()
    paths = {n: root / images[n]["file"] for n in (images if ids is None else ids) if n in images}
    if changed := [paths[n] for n in paths if digests.of(paths[n]) != images[n]["digest"]]:
        raise CapswitchError(f"{some(changed)} changed during the run. Run again.")
    return paths
